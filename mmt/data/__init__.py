"""Reads a parallel corpus, cuts its sentences into subwords, and groups them into batches."""
