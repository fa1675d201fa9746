"""Decode one token at a time with a transformers decoder, inside our own beam search.

`pretrained.py` uses this. The library transformers keeps the attention's keys and values of earlier
steps in a cache of its own. Our search drops and reorders rows between steps, so that cache has to
be brought into the same order.
"""

import inspect
from typing import Any

import torch
from torch import Tensor

from mmt.backbones.base import State


class CachedDecoding:
    """The cache of one search.

    Each step numbers its rows in `state.running["rows"]`. The search reorders those numbers with
    everything else, and so they tell the next step which rows of the cache are still wanted.
    """

    def __init__(self, decoder: Any) -> None:
        from transformers import DynamicCache, EncoderDecoderCache

        self._decoder = decoder
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        has_short_name = "cache" in inspect.signature(decoder.forward).parameters
        self._cache_argument = "cache" if has_short_name else "past_key_values"
        self._last_mask: Tensor | None = None  # of the sources, at the last step
        self._last_row_count = 0

    def step(self, tokens: Tensor, state: State, lead: tuple[int, ...]) -> tuple[Tensor, State]:
        """Decode one more token of each row, and return the (rows, D) states and the next `State`.

        `lead` are the ids that the model expects before the first token.
        """
        source_states = state.fixed["states"]
        source_mask = state.fixed["mask"]
        beam = len(tokens) // len(source_mask)
        ids = tokens[:, None]
        if self._last_mask is None:
            ids = with_lead(ids, lead)
            source_states = source_states.repeat_interleave(beam, dim=0)
        else:
            self._reorder_cache(state.running["rows"], source_mask, beam)
            # The cache has the source's keys and values by now, so only this shape is read.
            source_states = source_states[:1].expand(len(tokens), -1, -1)
        self._last_mask = source_mask
        self._last_row_count = len(tokens)

        output = self._decoder(
            input_ids=ids,
            encoder_hidden_states=source_states,
            encoder_attention_mask=source_mask.repeat_interleave(beam, dim=0),
            use_cache=True,
            **{self._cache_argument: self._cache},
        )
        rows = torch.arange(len(tokens), device=tokens.device)
        return output.last_hidden_state[:, -1], state._replace(running={"rows": rows})

    def _reorder_cache(self, rows: Tensor, source_mask: Tensor, beam: int) -> None:
        """Keep these rows of the cache, skipping any copy that would change nothing."""
        same_sentences = source_mask is self._last_mask and len(rows) == self._last_row_count
        # The source's keys are the same for a sentence's whole beam, however that is reordered.
        if not same_sentences:
            self._cache.cross_attention_cache.reorder_cache(rows)
        if not same_sentences or beam > 1:
            self._cache.self_attention_cache.reorder_cache(rows)


def with_lead(prefix: Tensor, lead: tuple[int, ...]) -> Tensor:
    """Put the ids of `lead` in front of each row of the (B, T) `prefix`.

    Some pretrained decoders expect such ids, as M2M-100's does before its language token.
    """
    columns = [torch.full_like(prefix[:, :1], token) for token in lead]
    return torch.cat([*columns, prefix], dim=1)
