"""From finished trials to comparisons and verdicts."""
