"""Showing an experiment's results: `report.html`, and the tables, charts and methods in it.

`page.py` puts the report together. Nothing here decides a *verdict*, the answer to whether a model
gains from its image. `grid/analysis` does that.
"""
