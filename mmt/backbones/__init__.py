"""Encoder-decoders, by the name that the `backbone` key takes."""

from mmt.backbones import pretrained
from mmt.backbones.base import Backbone, LayerHook, Memory, State
from mmt.backbones.lstm import Lstm
from mmt.backbones.transformer import Transformer
from mmt.plugins.lookup import Lookup
from mmt.speed.output_loss import OutputLayer

__all__ = ["BACKBONES", "Backbone", "LayerHook", "Lstm", "Memory", "OutputLayer", "State"]
__all__ += ["Transformer"]

BACKBONES: dict[str, type[Backbone]] = {"transformer": Transformer, "lstm": Lstm}
_LOOKUP: Lookup[Backbone] = Lookup("backbone", Backbone, BACKBONES, pretrained.component)
find_backbone, backbone_of = _LOOKUP.find, _LOOKUP.of
