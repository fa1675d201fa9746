"""Reads photos and their features, and makes the noise and shuffles that stand in for those."""
