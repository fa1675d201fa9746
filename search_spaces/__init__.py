"""The shipped spaces. A package, so that the wheel holds them."""
