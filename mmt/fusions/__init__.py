"""Ways for an image to reach the translator, by the name that the `fusion` key takes."""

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
from mmt.fusions.rmmt_static import RmmtStatic
from mmt.fusions.selective_attention import SelectiveAttention
from mmt.fusions.uvr import Uvr
from mmt.gate import Gate

__all__ = ["FUSIONS", "Fused", "Fusion", "Gate", "Inputs", "Memory", "Options", "regions_mask"]
__all__ += ["ObjectOptions"]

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
    "gmnmt": Gmnmt,
    "dccn": Dccn,
    "image_token": ImageToken,
}
