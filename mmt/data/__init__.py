"""The text side of a trial: reading a corpus, cutting it into subwords, and batching it."""
