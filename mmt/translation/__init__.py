"""A model with its text and images, and the folder that it is saved in."""
