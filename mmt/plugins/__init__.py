"""Plug-ins: a user's own part of a model or of its training, from a Python file or a package.

These modules find such a class, run its code, note the files that it reads, and point errors at it.
"""
