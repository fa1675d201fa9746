"""Text: corpora, subwords and batches."""
