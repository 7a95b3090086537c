"""Estimators and the model file."""
