"""The encoder-decoders, under the names that the key `backbone` takes.

A *key* is a setting. `find_backbone` turns a value of that key, which may name a user's file or a
pretrained model, into its class. `backbone_of` returns the backbone that a config has. A user's own
backbone imports what it needs from here.
"""

from mmt.backbones import pretrained
from mmt.backbones.base import Backbone, LayerHook, Memory, State
from mmt.backbones.lstm import Lstm
from mmt.backbones.transformer import Transformer
from mmt.plugins.lookup import Lookup
from mmt.speed.output_loss import OutputLayer

__all__ = [
    "BACKBONES",
    "Backbone",
    "LayerHook",
    "Lstm",
    "Memory",
    "OutputLayer",
    "State",
    "Transformer",
]

BACKBONES: dict[str, type[Backbone]] = {"transformer": Transformer, "lstm": Lstm}
_LOOKUP: Lookup[Backbone] = Lookup("backbone", Backbone, BACKBONES, pretrained.component)
find_backbone = _LOOKUP.find
backbone_of = _LOOKUP.of
