"""The ways in which an image can reach the translator, under the names that `fusion` takes.

`find_fusion` turns a value of that key, which may name a user's file, into its class. `fusion_of`
returns the one that a config has. A plug-in imports what it needs from here.
"""

from mmt.backbones.base import Memory
from mmt.config import Options
from mmt.fusions.balanced import Balanced
from mmt.fusions.base import Fused, Fusion, Inputs, ObjectOptions, TextOnly, regions_mask
from mmt.fusions.concat_mlp import ConcatMlp
from mmt.fusions.dccn import Dccn
from mmt.fusions.doubly_attentive import DoublyAttentive
from mmt.fusions.gated import Gated
from mmt.fusions.gmnmt import Gmnmt
from mmt.fusions.image_token import ImageToken
from mmt.fusions.imagination import Imagination
from mmt.fusions.rmmt import Rmmt
from mmt.fusions.rmmt_max import RmmtMax
from mmt.fusions.rmmt_static import RmmtStatic
from mmt.fusions.selective_attention import SelectiveAttention
from mmt.fusions.uvr import Uvr
from mmt.gate import Gate
from mmt.plugins.lookup import Lookup

__all__ = [
    "FUSIONS",
    "Fused",
    "Fusion",
    "Gate",
    "Inputs",
    "Memory",
    "ObjectOptions",
    "Options",
    "regions_mask",
]

FUSIONS: dict[str, type[Fusion]] = {
    "none": TextOnly,
    "balanced": Balanced,
    "gated": Gated,
    "concat_mlp": ConcatMlp,
    "doubly_attentive": DoublyAttentive,
    "selective_attention": SelectiveAttention,
    "imagination": Imagination,
    "uvr": Uvr,
    "rmmt_static": RmmtStatic,
    "rmmt": Rmmt,
    "rmmt_max": RmmtMax,
    "gmnmt": Gmnmt,
    "dccn": Dccn,
    "image_token": ImageToken,
}
PHRASES = {  # each follows "a Transformer", in a report
    "none": "that is given no image",
    "balanced": "that adds the image to each source word",
    "gated": "that adds the image to each source word through a learned gate",
    "concat_mlp": "that joins the encoded source with the image in a small network",
    "doubly_attentive": "whose decoder also attends to regions of the image",
    "selective_attention": "whose source words attend to regions of the image",
    "imagination": "that learns to predict the image, and translates without it",
    "uvr": "that attends to training images, found by the sentence's key words",
    "rmmt_static": "that attends to training images, found by a fixed retriever",
    "rmmt": "that translates with each of several training images, found by a trained retriever",
    "rmmt_max": "that adds training images, found by a fixed retriever, through a learned gate",
    "gmnmt": "whose source words exchange messages with the objects that they name",
    "dccn": "whose decoder gathers regions and objects of the image in capsules",
    "image_token": "that reads the image as one more source word",
}
_LOOKUP: Lookup[Fusion] = Lookup("fusion", Fusion, FUSIONS)
find_fusion = _LOOKUP.find
fusion_of = _LOOKUP.of
