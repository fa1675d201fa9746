"""MLflow as a view of the trial folders. Only the driver writes, and any part can be rebuilt."""

from grid.tracking.mirror import ARTIFACTS, REPORT, RUN_STATUS, Mirror

__all__ = ["ARTIFACTS", "REPORT", "RUN_STATUS", "Mirror"]
