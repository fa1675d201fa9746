"""Encoder-decoders, by the name that the `backbone` key takes."""

from mmt.backbones.base import Backbone
from mmt.backbones.lstm import Lstm
from mmt.backbones.transformer import Transformer

BACKBONES: dict[str, type[Backbone]] = {"transformer": Transformer, "lstm": Lstm}
