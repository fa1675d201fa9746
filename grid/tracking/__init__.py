"""MLflow as a view of the trial folders. Only the driver writes, and any part can be rebuilt."""

from grid.tracking.mirror import Mirror

__all__ = ["Mirror"]
