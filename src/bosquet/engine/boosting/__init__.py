"""Gradient boosting: the losses, the passes over the rows, and the rounds."""
