"""The stages of a boosted distribution: atoms, location, spread and shape, then the blend."""
