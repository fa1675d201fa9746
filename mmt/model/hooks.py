"""Letting a fusion change the states inside the layers of a backbone.

The backbone is the encoder-decoder, and the fusion brings the image into it. A fusion that acts
inside layers overrides one of the methods `in_encoder_layer`, `in_decoder_layer` and
`in_source_attention`. A backbone knows nothing of fusions: it only calls a *hook*, which is a
function from a layer's number and states to new states. This module makes the hooks from those
methods, for `network.py`.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from mmt.backbones.base import Backbone, LayerHook, Memory, State
from mmt.fusions.base import Fusion, Inputs
from mmt.model.contract import check_states
from mmt.plugins.blame import fault
from mmt.speed.output_loss import OutputLayer

# By the keyword under which a backbone's decoder takes a hook, the fusion's method behind it.
DECODER_HOOKS = {"hook": "in_decoder_layer", "context": "in_source_attention"}

# Names in a decoder's state: the prefix of each input of the fusion, and a tensor that is kept only
# because its length tells how many sentences a search has left.
INPUT_PREFIX = "fusion input "
SENTENCES_LEFT = "fusion sentences left"


def overrides(fusion: Fusion, method: str) -> bool:
    """Say whether the fusion's class has its own version of this method of `Fusion`.

    A hook is made only for such a method, so that other fusions cost no time in the layers.
    """
    return getattr(type(fusion), method) is not getattr(Fusion, method)


def check_reachable(fusion: Fusion, backbone: Backbone) -> None:
    """Refuse a fusion with a method that this backbone would silently never call."""
    hooks_of_backbone = {
        "in_encoder_layer": backbone.encoder_layers,
        "in_decoder_layer": backbone.decoder_layers,
        "in_source_attention": backbone.hooks_context,
    }
    for method, is_offered in hooks_of_backbone.items():
        if overrides(fusion, method) and not is_offered:
            problem = f"would never run: the backbone {type(backbone).__name__} has no such hook"
            raise fault(fusion, method, problem)


def enters_decoder(fusion: Fusion) -> list[str]:
    """List the methods through which the fusion acts inside the decoder. Most fusions have none."""
    return [method for method in DECODER_HOOKS.values() if overrides(fusion, method)]


def fusion_dtype(fusion: Fusion, working: torch.dtype) -> torch.dtype:
    """Return the type of the tensors to give a fusion, while the backbone runs in `working`.

    That is float32 for a fusion whose values bf16 would round too much.
    """
    if working == torch.bfloat16 and fusion.needs_float32():
        return torch.float32
    return working


def encoder_hook(fusion: Fusion, mask: Tensor, inputs: Inputs) -> dict[str, LayerHook]:
    """Return the keyword arguments with which `Backbone.encode` calls the fusion in each layer.

    There are none if the fusion does not act there, since not every backbone takes a hook.
    """
    if not overrides(fusion, "in_encoder_layer"):
        return {}

    def hook(layer: int, states: Tensor) -> Tensor:
        fusion_states = states.to(fusion_dtype(fusion, states.dtype))
        changed = fusion.in_encoder_layer(layer, fusion_states, mask, inputs)
        check_states(fusion, "in_encoder_layer", changed, states.shape)
        return changed.to(states.dtype)

    return {"hook": hook}


@dataclass(frozen=True)
class HookedDecoder:
    """A backbone's decoder that calls a fusion inside its layers. It is used as the backbone is.

    A search drops each sentence when it is finished. So that the fusion's inputs, such as the
    images, stay with their sentences, they are carried in the decoder's state.
    """

    backbone: Backbone
    fusion: Fusion
    inputs: Inputs  # with a row for each row of the memories

    def _hooks(self, inputs: Inputs, sentences: int) -> dict[str, LayerHook]:
        """Return the keyword arguments with which the backbone's decoder calls the fusion."""

        def call_fusion(method: str, layer: int, states: Tensor) -> Tensor:
            # In a search, a sentence has several hypotheses and one copy of its inputs. The fusion
            # is shown those hypotheses as if they were positions of that sentence.
            fusion_states = states.reshape(sentences, -1, states.size(-1))
            fusion_states = fusion_states.to(fusion_dtype(self.fusion, states.dtype))
            changed = getattr(self.fusion, method)(layer, fusion_states, inputs)
            check_states(self.fusion, method, changed, fusion_states.shape)
            return changed.to(states.dtype).reshape(states.shape).contiguous()

        hooks: dict[str, LayerHook] = {}
        for keyword, method in DECODER_HOOKS.items():
            if overrides(self.fusion, method):
                hooks[keyword] = partial(call_fusion, method)
        return hooks

    def decode(self, prefix: Tensor, memories: list[Memory]) -> Tensor:
        """Decode all positions of the target at once, as in training."""
        return self.backbone.decode(prefix, memories, **self._hooks(self.inputs, len(prefix)))

    def start(self, memories: list[Memory]) -> State:
        """Return the backbone's state before the first step, with the fusion's inputs added."""
        state = self.backbone.start(memories)
        fixed = dict(state.fixed)
        for name, values in self.inputs.items():
            fixed[INPUT_PREFIX + name] = values
        fixed[SENTENCES_LEFT] = memories[0].mask
        return state._replace(fixed=fixed)

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Decode one position, with the inputs of the sentences that the search has left."""
        inputs = {name: state.fixed[INPUT_PREFIX + name] for name in self.inputs}
        sentences = len(state.fixed[SENTENCES_LEFT])
        return self.backbone.step(tokens, state, **self._hooks(inputs, sentences))

    def output_layer(self) -> OutputLayer:
        return self.backbone.output_layer()
