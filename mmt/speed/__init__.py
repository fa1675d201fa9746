"""Faster versions of the layers, the loss and the optimiser, for CPUs and for GPUs.

Each gives the result of a plain PyTorch version, and the tests compare the two. In shapes, B is
the number of sentences, S of source tokens, T of target tokens, H of attention heads, D the width
of a state, and V the size of the vocabulary.
"""
