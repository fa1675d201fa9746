"""UVR's attention over the images that the frozen dense retriever ranks first (Wu et al.).

It is `uvr.py` with another way to find training images for a sentence: a learned retriever, which
does not change while the translator trains, in place of a table of topic words.
"""

from mmt.fusions.retrieving import WithFrozenRetriever
from mmt.fusions.uvr import AttendingRetrieved


class RmmtStatic(WithFrozenRetriever, AttendingRetrieved):
    """Its first base finds the images, and its second attends over them."""
