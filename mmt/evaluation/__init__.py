"""Metrics, gate statistics and significance."""
