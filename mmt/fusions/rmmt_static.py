"""UVR's attention over the images that the frozen dense retriever ranks first (Wu et al.)."""

from mmt.fusions.retrieving import WithFrozenRetriever
from mmt.fusions.uvr import AttendingRetrieved


class RmmtStatic(WithFrozenRetriever, AttendingRetrieved):
    """Its first base finds the images, and its second attends over them."""
