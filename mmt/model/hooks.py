"""Carrying a fusion's calls into the layers of a backbone."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from mmt.backbones.base import Backbone, LayerHook, Memory, State
from mmt.fusions.base import Fusion, Inputs
from mmt.model.contract import check_states
from mmt.plugins.blame import fault
from mmt.speed.output_loss import OutputLayer

CARRIED = "fusion input "  # starts a name in a decoder's state
DECODER_HOOKS = {"hook": "in_decoder_layer", "context": "in_source_attention"}


def overrides(fusion: Fusion, method: str) -> bool:
    return getattr(type(fusion), method) is not getattr(Fusion, method)


def check_reachable(fusion: Fusion, backbone: Backbone) -> None:
    offered = {
        "in_encoder_layer": backbone.encoder_layers,
        "in_decoder_layer": backbone.decoder_layers,
        "in_source_attention": backbone.hooks_context,
    }
    for method, is_offered in offered.items():
        if overrides(fusion, method) and not is_offered:
            problem = f"would never run: the backbone {type(backbone).__name__} has no such hook"
            raise fault(fusion, method, problem)


def enters_decoder(fusion: Fusion) -> list[str]:
    return [method for method in DECODER_HOOKS.values() if overrides(fusion, method)]


def fusion_dtype(fusion: Fusion, working: torch.dtype) -> torch.dtype:
    return torch.float32 if working == torch.bfloat16 and fusion.needs_float32() else working


def encoder_hook(fusion: Fusion, mask: Tensor, inputs: Inputs) -> dict[str, LayerHook]:
    """The further arguments of `Backbone.encode`."""

    def hook(layer: int, states: Tensor) -> Tensor:
        given = states.to(fusion_dtype(fusion, states.dtype))
        changed = fusion.in_encoder_layer(layer, given, mask, inputs)
        check_states(fusion, "in_encoder_layer", changed, states.shape)
        return changed.to(states.dtype)

    return {"hook": hook} if overrides(fusion, "in_encoder_layer") else {}


@dataclass(frozen=True)
class HookedDecoder:
    """A backbone's decoder, with a fusion's inputs following their sentences through a search."""

    backbone: Backbone
    fusion: Fusion
    inputs: Inputs  # with a row for each row of the memories

    def _hook(self, inputs: Inputs, rows: int) -> dict[str, LayerHook]:
        def hook(method: str, layer: int, states: Tensor) -> Tensor:
            # A sentence's whole beam reads one copy of its inputs, as if it were several positions.
            given = states.reshape(rows, -1, states.size(-1))
            given = given.to(fusion_dtype(self.fusion, states.dtype))
            changed = getattr(self.fusion, method)(layer, given, inputs)
            check_states(self.fusion, method, changed, given.shape)
            return changed.to(states.dtype).reshape(states.shape).contiguous()

        used = enters_decoder(self.fusion)
        return {
            name: partial(hook, method) for name, method in DECODER_HOOKS.items() if method in used
        }

    def decode(self, prefix: Tensor, memories: list[Memory]) -> Tensor:
        return self.backbone.decode(prefix, memories, **self._hook(self.inputs, len(prefix)))

    def start(self, memories: list[Memory]) -> State:
        state = self.backbone.start(memories)
        carried = {CARRIED + name: values for name, values in self.inputs.items()}
        return state._replace(fixed=state.fixed | carried | {CARRIED: memories[0].mask})

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        inputs = {name: state.fixed[CARRIED + name] for name in self.inputs}
        return self.backbone.step(tokens, state, **self._hook(inputs, len(state.fixed[CARRIED])))

    def output_layer(self) -> OutputLayer:
        return self.backbone.output_layer()
