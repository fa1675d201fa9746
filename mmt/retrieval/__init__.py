"""Finding training images that suit a sentence, for fusions that translate without its own image.

There are two ways: a table of topic words (UVR), and a learned retriever (Wu et al.'s RMMT).
"""
