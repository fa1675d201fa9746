"""The ways in which an image can reach the translator, under the names that `fusion` takes.

Each way is a *fusion*. `find_fusion` turns a value of that setting, which may name a user's file,
into its class. `fusion_of` returns the fusion that a config has. A user's own fusion imports what
it needs from here.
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
_LOOKUP: Lookup[Fusion] = Lookup("fusion", Fusion, FUSIONS)
find_fusion = _LOOKUP.find
fusion_of = _LOOKUP.of
