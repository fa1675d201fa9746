"""Shows the trials of a results folder in MLflow.

The trials' folders are the record, and MLflow is only a view of them. The driver, which is the
process that the user started, is the only writer. Any part of the view can be made again.
"""

from grid.tracking.mirror import Mirror

__all__ = ["Mirror"]
