"""The experiment grid: spaces, scheduling, tracking and reports."""

import mmt  # noqa: F401  (keeps the released module paths importable)
