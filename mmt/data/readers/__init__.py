"""The formats and layouts that corpora come in."""
