"""Finds and reads the files of a corpus, in the formats and layouts that corpora come in."""
