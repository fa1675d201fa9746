"""The results folder: what trials and launches store, and reading it back. It needs no torch."""
