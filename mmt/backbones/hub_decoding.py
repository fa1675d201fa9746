"""transformers' cache of keys and values, following the rows of our search."""

import inspect
from typing import Any

import torch
from torch import Tensor

from mmt.backbones.base import State


class CachedDecoding:
    """One search's. `state.running["rows"]` says which rows of the cache are still wanted."""

    def __init__(self, decoder: Any) -> None:
        from transformers import DynamicCache, EncoderDecoderCache

        self._decoder, self._cache = decoder, EncoderDecoderCache(DynamicCache(), DynamicCache())
        has_short_name = "cache" in inspect.signature(decoder.forward).parameters
        self._argument = "cache" if has_short_name else "past_key_values"
        self._last: tuple[Tensor, int] | None = None  # the sentences' mask, and the rows

    def step(self, tokens: Tensor, state: State, lead: tuple[int, ...]) -> tuple[Tensor, State]:
        (states, mask), ids = (state.fixed[name] for name in ("states", "mask")), tokens[:, None]
        beam = len(tokens) // len(mask)
        if self._last is None:
            ids, states = with_lead(ids, lead), states.repeat_interleave(beam, dim=0)
        else:
            # The source's keys are the same for a sentence's whole beam.
            same_sentences = self._last[0] is mask and self._last[1] == len(tokens)
            if not same_sentences:
                self._cache.cross_attention_cache.reorder_cache(state.running["rows"])
            if not same_sentences or beam > 1:
                self._cache.self_attention_cache.reorder_cache(state.running["rows"])
            states = states[:1].expand(len(tokens), -1, -1)  # only its shape is read again
        self._last = mask, len(tokens)
        output = self._decoder(
            input_ids=ids,
            encoder_hidden_states=states,
            encoder_attention_mask=mask.repeat_interleave(beam, dim=0),
            use_cache=True,
            **{self._argument: self._cache},
        )
        rows = torch.arange(len(tokens), device=tokens.device)
        return output.last_hidden_state[:, -1], state._replace(running={"rows": rows})


def with_lead(prefix: Tensor, lead: tuple[int, ...]) -> Tensor:
    return torch.cat([*(torch.full_like(prefix[:, :1], token) for token in lead), prefix], dim=1)
