"""From stored trials to verdicts. It needs neither torch nor the data."""
