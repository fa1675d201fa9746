"""Groups a split's sentences into padded batches of similar length.

Training and decoding both wrap a split in `Examples`, ask its `plan` for lists of rows, and turn
each list into a `Batch`. A row is the number of a sentence in its split.
A split is a training, validation or test set. The fusion is the part of a model that brings image
features into the translator, and the `inputs` of a batch are whatever it reads.

These letters name the axes of tensors, here and in the models: B sentences, S source tokens,
T target tokens, D width, H heads, V vocabulary, K retrieved images, R image regions and
F feature width.
"""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.data.prefetch import Prefetched, place_for_batching
from mmt.data.prefetch import Rows as Rows
from mmt.data.vocabulary import FAIRSEQ, Specials

# As in fairseq, a full batch holds a multiple of this many sentences, which suits a GPU's kernels.
SENTENCE_MULTIPLE = 8
TOKEN_INPUT_PADDING = -1  # fills out the rows of `token_inputs`, as the padding id does for text


class Batch(NamedTuple):
    """Some sentence pairs as token ids, with their images."""

    source: Tensor  # (B, S)
    target: Tensor  # (B, T), each row closed by the end-of-sentence id
    inputs: dict[str, Tensor]  # whatever the fusion asked for, such as "image"; B comes first


def shift_right(target: Tensor, specials: Specials = FAIRSEQ) -> Tensor:
    """Return the decoder's input for teacher forcing: the start id, then all but the last token."""
    return F.pad(target[:, :-1], (1, 0), value=specials.start)


def round_up(value: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `value`, as for a padded length."""
    shortfall = -value % multiple
    return value + shortfall


class Sentences:
    """The token ids of many sentences, stored end to end on the device.

    A batch is then gathered on the device by one indexing step, with no loop over its sentences.
    """

    def __init__(
        self, sentences: list[list[int]], device: torch.device, pad: int = FAIRSEQ.pad
    ) -> None:
        self.lengths = np.array([len(sentence) for sentence in sentences])
        ends = np.cumsum(self.lengths)
        starts = ends - self.lengths
        # One padding id comes last, so that position -1 gives padding.
        tokens = np.fromiter(chain(*sentences, [pad]), dtype=np.int64)
        self._tokens = torch.from_numpy(tokens).to(device)
        self._spans = torch.from_numpy(np.stack([starts, ends], 1)).to(device)  # (sentences, 2)

    def padded(self, rows: Tensor, width: int) -> Tensor:
        """Return the sentences in these rows, each padded to `width` tokens."""
        starts, ends = self._spans[rows].split(1, dim=1)  # each (B, 1)
        positions = starts + torch.arange(width, device=rows.device)  # (B, width)
        is_padding = positions >= ends
        return self._tokens[positions.masked_fill(is_padding, -1)]


class Examples:
    """A split as the model reads it: token ids, and the fusion's inputs for each sentence.

    One list of rows selects text and images alike, so that the two cannot fall out of step.
    """

    def __init__(
        self,
        source: list[list[int]],
        target: list[list[int]] | None,
        inputs: Mapping[str, Rows],
        device: torch.device,
        specials: Specials = FAIRSEQ,
        token_inputs: Mapping[str, list[list[int]]] | None = None,
    ) -> None:
        """Put the split on the device, as far as it fits there.

        Each of `inputs` has a row for each sentence. Each of `token_inputs` has a number for each
        source token. Without a `target`, every sentence gets an empty translation.
        """
        self.device = device
        self.source = Sentences(source, device, specials.pad)
        if not target:
            target = [[specials.end]] * len(source)
        self.target = Sentences(target, device, specials.pad)

        self._token_inputs: dict[str, Sentences] = {}
        for name, numbers in (token_inputs or {}).items():
            self._token_inputs[name] = Sentences(numbers, device, TOKEN_INPUT_PADDING)

        for name, values in inputs.items():
            if values.shape[0] != len(source):
                raise ValueError(f"'{name}' has {values.shape[0]} rows for {len(source)} sentences")
        self._inputs = {name: place_for_batching(values, device) for name, values in inputs.items()}

    def __len__(self) -> int:
        return len(self.source.lengths)

    def plan(
        self,
        tokens: int | None,
        sentences: int | None = None,
        rows: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Group the rows into batches of similar length, so that little is spent on padding.

        A batch holds at most `sentences` sentences, and at most `tokens` tokens on either side,
        padding included. Rows are sorted by source length and then by target length. Ties keep
        their order in `rows`, so a caller varies the batches by shuffling that.

        Either limit may be None, and without `rows` the whole split is planned.
        """
        if rows is None:
            rows = np.arange(len(self))
        by_length = np.lexsort((self.target.lengths[rows], self.source.lengths[rows]))
        rows = rows[by_length]
        lengths = np.maximum(self.source.lengths[rows], self.target.lengths[rows])

        most_sentences = sentences or tokens or 1  # every sentence has at least one token
        batches = []
        start = 0
        while start < len(rows):
            size = _batch_size(lengths[start : start + most_sentences], tokens)
            batches.append(rows[start : start + size])
            start += size
        return batches

    def expect(self, batches: list[np.ndarray]) -> None:
        """Announce which batches come next, in order, so that their features can be ready in time.

        The trainer calls this. It has an effect only on features that are too large for the GPU,
        which threads then gather ahead of their turn.
        """
        for values in self._inputs.values():
            if isinstance(values, Prefetched):
                values.expect(batches)

    def batch(self, rows: np.ndarray, multiple: int = 1) -> Batch:
        """Return these rows as a batch on the device, with their text padded and their images.

        The lengths of the source and of the target are each rounded up to a multiple of `multiple`.
        """
        device_rows = self._to_device(rows)
        source_width = round_up(int(self.source.lengths[rows].max()), multiple)
        target_width = round_up(int(self.target.lengths[rows].max()), multiple)
        source = self.source.padded(device_rows, source_width)
        target = self.target.padded(device_rows, target_width)

        inputs = {}
        for name, values in self._inputs.items():
            inputs[name] = self._take(values, rows, device_rows)
        for name, numbers in self._token_inputs.items():
            inputs[name] = numbers.padded(device_rows, source_width)
        return Batch(source, target, inputs)

    def _take(
        self, values: Rows | Tensor | Prefetched, rows: np.ndarray, device_rows: Tensor
    ) -> Tensor:
        """Return these rows of one input on the device, wherever the input is kept."""
        if isinstance(values, Prefetched):
            return values.take(rows)
        if isinstance(values, Tensor):
            return values[device_rows]
        return self._to_device(values[rows])

    def _to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)


def _batch_size(lengths: np.ndarray, most_tokens: int | None) -> int:
    """Return how many of the sentences with these lengths, from the first on, make one batch.

    A sentence that is longer than `most_tokens` gets a batch of its own.
    """
    widths = np.maximum.accumulate(lengths)  # the batch's width, if it ended at each sentence
    if not most_tokens or len(lengths) * widths[-1] <= most_tokens:
        return len(lengths)

    padded_tokens = widths * np.arange(1, len(lengths) + 1)
    size = max(1, int((padded_tokens <= most_tokens).sum()))
    if size > SENTENCE_MULTIPLE:
        size -= size % SENTENCE_MULTIPLE
    return size
