"""Metrics of translations, and the statistics that compare systems in them. None needs torch."""
