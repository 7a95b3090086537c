"""Tree models that predict the whole distribution of an outcome."""
