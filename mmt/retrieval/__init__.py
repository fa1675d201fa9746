"""Finding training images for a sentence."""
