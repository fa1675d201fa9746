"""Metrics, rewards and significance. Nothing here imports torch."""
