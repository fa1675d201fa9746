"""Moved to `grid.papers.recipes`."""

from grid.papers.recipes import departures

__all__ = ["departures"]
