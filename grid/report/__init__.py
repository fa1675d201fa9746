"""Showing a space's results: the page `report.html`, and the tables, charts and methods in it.

`page.py` puts the report together. Nothing here decides a verdict; that is `grid/analysis`.
"""
