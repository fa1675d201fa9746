"""Finding training images that suit a sentence, for fusions that translate without its own image.

A *fusion* is the part of a model that brings in images. There are two ways to find them: a table of
topic words (UVR), and a learned retriever (Wu et al.'s RMMT).
"""
