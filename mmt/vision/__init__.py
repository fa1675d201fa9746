"""Image features, and the controls that stand in for them."""
