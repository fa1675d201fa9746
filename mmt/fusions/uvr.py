"""UVR, the universal visual representation (Zhang et al. 2020): attention over images by topic.

A sentence's topic is its words of highest TF-IDF. The images that it retrieves are those whose
training captions share such words. `rmmt_static` uses the same attention with another retriever.

The *pool* is the training images that can be retrieved, and the base class holds their features in
`delivered`. `Fusion` in `base.py` explains when each method is called. B is the number of
sentences, S of source tokens and K of retrieved images, and D is the width of a state.
"""

from torch import nn

from mmt.backbones.base import Memory
from mmt.config import Options, Positive, key
from mmt.data.batching import Rows
from mmt.fusions.base import Fused, Inputs, silence
from mmt.fusions.retrieving import Retrieving
from mmt.gate import Gate
from mmt.retrieval.dense import RETRIEVED
from mmt.retrieval.pool import Pool
from mmt.retrieval.topics import TopicTable
from mmt.speed.attention import attend, padding_bias
from mmt.vision.banks import Bank


class UvrOptions(Options):
    retrieved: Positive = key(5, RETRIEVED)
    topic_terms: Positive = key(8, "How many of a sentence's most telling words look images up.")


class AttendingRetrieved(Retrieving):
    """One attention head over the rows of the pool in `inputs["retrieved"]`, then a gate."""

    def __init__(self, options: Options, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.project = nn.Linear(feature_width, width)
        self.shared = nn.Sequential(nn.Linear(width, width), nn.ReLU())  # for queries and keys
        self.output = nn.Linear(width, width)
        self.gate = Gate(width, convex=True)

    def start_unchanged(self) -> None:
        """Shut the images out at first, so that a pretrained translator is hardly disturbed."""
        silence(self.output)
        self.gate.nearly_shut()

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Let each encoder state attend over its sentence's images, and gate the result in."""
        dtype = text.states.dtype
        rows = inputs["retrieved"]  # (B, K), with -1 where fewer than K were found
        is_image = rows >= 0
        has_any_image = is_image.any(1, keepdim=True)
        images = self.project(self.delivered[rows].to(dtype))[:, None]  # (B, one head, K, D)

        # A softmax needs something to choose. So a sentence without any image attends over its
        # empty slots, and what it gathers there is set to zero afterwards.
        bias = padding_bias(is_image | ~has_any_image, dtype)
        queries = self.shared(text.states)[:, None]
        keys = self.shared(images)
        attended = attend(queries, keys, images, bias)[:, 0]  # (B, S, D)
        visual = self.output(attended * has_any_image[..., None])
        return Fused([Memory(self.gate(text.states, visual), text.mask)], retrieved=rows)


class Uvr(AttendingRetrieved):
    """Finds each sentence's images in a table from topic words to the pool's rows."""

    options = UvrOptions
    dense = False

    def __init__(self, options: UvrOptions, width: int, feature_width: int) -> None:
        super().__init__(options, width, feature_width)
        self.terms = options.topic_terms

    def use_pool(self, pool: Pool) -> None:
        """Take the pool, and build the table of topic words from its captions."""
        super().use_pool(pool)
        self.table = TopicTable(pool.captions, pool.image_of_caption, self.terms)

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        """Look up each sentence's rows of the pool, once for a split. Its own image is not used."""
        return {"retrieved": self.table.look_up(sentences, self.count)}
