"""One trial, which is one run of one system with one seed: its data, its id and its folder.

Begin with `base.py`, which says what a trial is, and `run.py`, which takes one through its steps.
"""
