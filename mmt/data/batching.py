"""Padded batches of sentences of similar length.

Axis letters, here and in the models: B sentences, S source tokens, T target tokens, D width,
H heads, V vocabulary, K retrieved images, R image regions, F feature width.
"""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.data.prefetch import Prefetched, place
from mmt.data.prefetch import Rows as Rows
from mmt.data.vocabulary import FAIRSEQ, Specials

SENTENCE_MULTIPLE = 8


class Batch(NamedTuple):
    source: Tensor  # (B, S)
    target: Tensor  # (B, T), each row closed by the end's id
    inputs: dict[str, Tensor]  # whatever the fusion asked for, rows first


def shift_right(target: Tensor, specials: Specials = FAIRSEQ) -> Tensor:
    """What the decoder reads."""
    return F.pad(target[:, :-1], (1, 0), value=specials.start)


class Sentences:
    """Token ids stored end to end on the device."""

    def __init__(
        self, sentences: list[list[int]], device: torch.device, pad: int = FAIRSEQ.pad
    ) -> None:
        self.lengths = np.array([len(sentence) for sentence in sentences])
        tokens = np.fromiter(chain(*sentences, [pad]), dtype=np.int64)
        ends = np.cumsum(self.lengths)
        self._tokens = torch.from_numpy(tokens).to(device)
        self._spans = torch.from_numpy(np.stack([ends - self.lengths, ends], 1)).to(device)

    def padded(self, rows: Tensor, width: int) -> Tensor:
        start, end = self._spans[rows].split(1, dim=1)
        positions = start + torch.arange(width, device=rows.device)
        return self._tokens[positions.masked_fill(positions >= end, -1)]


class Examples:
    """A split as the model reads it. One list of rows selects text and images alike."""

    def __init__(
        self,
        source: list[list[int]],
        target: list[list[int]] | None,
        inputs: Mapping[str, Rows],
        device: torch.device,
        specials: Specials = FAIRSEQ,
        token_inputs: Mapping[str, list[list[int]]] | None = None,
    ) -> None:
        """`token_inputs` have a number for each source token, and are padded with -1."""
        self.device = device
        self.source = Sentences(source, device, specials.pad)
        self.target = Sentences(target or [[specials.end]] * len(source), device, specials.pad)
        self._token_inputs = {k: Sentences(v, device, -1) for k, v in (token_inputs or {}).items()}
        for name, values in inputs.items():
            if values.shape[0] != len(source):
                raise ValueError(f"'{name}' has {values.shape[0]} rows for {len(source)} sentences")
        self._inputs = {name: place(values, device) for name, values in inputs.items()}

    def __len__(self) -> int:
        return len(self.source.lengths)

    def expect(self, batches: list[np.ndarray]) -> None:
        """Say which batches come next, in order, so that their features can be ready."""
        for values in self._inputs.values():
            if isinstance(values, Prefetched):
                values.expect(batches)

    def batch(self, rows: np.ndarray, multiple: int = 1) -> Batch:
        """The given rows, with both widths rounded up to `multiple`."""
        index = self._send(rows)
        source, target = (
            side.padded(index, round_up(int(side.lengths[rows].max()), multiple))
            for side in (self.source, self.target)
        )
        inputs = {name: self._take(values, rows, index) for name, values in self._inputs.items()}
        inputs |= {k: v.padded(index, source.size(1)) for k, v in self._token_inputs.items()}
        return Batch(source, target, inputs)

    def _take(self, values: Rows | Tensor | Prefetched, rows: np.ndarray, index: Tensor) -> Tensor:
        if isinstance(values, Prefetched):
            return values.take(rows)
        return values[index] if isinstance(values, Tensor) else self._send(values[rows])

    def _send(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)

    def plan(
        self,
        tokens: int | None,
        sentences: int | None = None,
        rows: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Group rows by source, then target length. Ties keep the order they came in."""
        rows = np.arange(len(self)) if rows is None else rows
        rows = rows[np.lexsort((self.target.lengths[rows], self.source.lengths[rows]))]
        longest = np.maximum(self.source.lengths[rows], self.target.lengths[rows])
        batches, start = [], 0
        while start < len(rows):
            widths = np.maximum.accumulate(longest[start : start + (sentences or tokens or 1)])
            size = len(widths)
            if tokens and size * widths[-1] > tokens:
                size = max(1, int((widths * np.arange(1, size + 1) <= tokens).sum()))
                size -= size % SENTENCE_MULTIPLE if size > SENTENCE_MULTIPLE else 0
            batches.append(rows[start : start + size])
            start += size
        return batches


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
