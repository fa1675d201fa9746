"""Plumbing that every layer uses: files, locks, messages, random streams and outside libraries."""
