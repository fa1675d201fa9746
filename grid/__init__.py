"""The experiment grid: spaces, scheduling, tracking and reports."""
