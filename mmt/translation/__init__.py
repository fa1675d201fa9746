"""A model with its text and images: translating, evaluating, saving and loading it."""
