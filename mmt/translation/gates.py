"""Measuring how far a model's gates are open, for a trial's figures and for `mmt translate`.

A gate is a number from 0 to 1, for each token and dimension, that weighs the image against the
text. Wu et al. 2021 argue from its smallness that a model ignores its image. The gates are read by
hooks on the model's `Gate` modules, so any *fusion*, which is the part of a model that brings in
the image, is measured if it uses one. A *trial* is one training run, and its *figures* are the
numbers that it logs. Shapes use B for sentences and D for the model's width.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmt.data.batching import Examples
from mmt.errors import InputError
from mmt.gate import Gate
from mmt.model.mixture import mix_values
from mmt.translation.translator import Translator

BATCH_TOKENS = 2**12
PERCENTILES = (1, 10, 50, 90, 99)  # of the gates' logits, which a trial records
UNDERFLOW = -math.log(torch.finfo(torch.float32).max)  # below it a float32 sigmoid is exactly 0
LEAST_NORM = 1e-12  # keeps a ratio of norms finite


class GateCall(NamedTuple):
    """What one call of a gate did, padding included."""

    logits: Tensor  # (B, length, D)
    means: Tensor  # (B, length): the gate, averaged over dimensions
    norm_ratios: Tensor  # (B, length): the length of what the image adds, over that of the text


class GateProbe:
    """Collects the gates of batch after batch, and sums them up in a few figures."""

    def __init__(self) -> None:
        self._calls: dict[Gate, list[GateCall]] = {}  # since the last `keep`
        self._logits: list[Tensor] = []  # each (tokens * D,)
        self._means: list[Tensor] = []  # each (tokens, 2): the gate, and the ratio of norms

    def record(self, gate: Gate, arguments: tuple[Tensor, Tensor]) -> None:
        """Note one call of a gate. This is the hook that runs before its `forward`."""
        text, visual = arguments
        logits = gate.logits(text, visual)
        opened = logits.double().sigmoid_()  # float32 would underflow when squared for a norm
        means = opened.mean(-1)
        added_by_image = opened.mul_(visual)
        norm_ratios = added_by_image.norm(dim=-1) / text.norm(dim=-1).clamp_min(LEAST_NORM)
        self._calls.setdefault(gate, []).append(GateCall(logits, means, norm_ratios))

    def keep(self, *masks: Tensor) -> Tensor | None:
        """Keep what was recorded since the last call, without its padding.

        A gate may run over the source, the target or something else, so each takes the first of
        `masks` that has its own shape. Return the last gate's (B, length) means, if any gate ran.
        """
        means = None
        for calls in self._calls.values():
            # A recurrent decoder calls its gate once a step, so the steps are joined.
            logits = torch.cat([call.logits for call in calls], dim=1)
            means = torch.cat([call.means for call in calls], dim=1)
            norm_ratios = torch.cat([call.norm_ratios for call in calls], dim=1)

            fitting = [mask for mask in masks if mask.shape == means.shape]
            is_real = fitting[0] if fitting else torch.ones_like(means, dtype=torch.bool)
            real_tokens = is_real.nonzero(as_tuple=True)
            self._logits.append(logits[real_tokens].flatten())
            self._means.append(torch.stack([means, norm_ratios], dim=-1)[real_tokens])
        self._calls.clear()
        return means

    def statistics(self) -> dict[str, float]:
        """Return the figures of all the gates that were kept, or none if the model has no gate."""
        if not self._logits:
            return {}
        logits = _sorted(torch.cat(self._logits))
        mean_gate, mean_norm_ratio = torch.cat(self._means).mean(0)

        def share_above(logit: float) -> Tensor:
            return (logits > logit).count_nonzero().double() / len(logits)

        figures = {
            "gate_mean": mean_gate,
            "gate_above_1e-5": share_above(_logit(1e-5)),
            "gate_above_1e-10": share_above(_logit(1e-10)),
            "gate_awareness": share_above(UNDERFLOW),  # the share that is not zero in float32
            "gate_norm_ratio": mean_norm_ratio,
        }
        for percentile in PERCENTILES:
            figures[f"gate_logit_p{percentile:02}"] = logits[(len(logits) - 1) * percentile // 100]

        # They are stacked so that they leave a GPU in one transfer.
        values = torch.stack(list(figures.values())).tolist()
        return dict(zip(figures, values, strict=True))


def _sorted(values: Tensor) -> Tensor:
    """Sort a flat tensor. On a CPU, NumPy sorts these millions many times faster than torch."""
    if values.is_cuda:
        return values.sort().values
    return torch.from_numpy(np.sort(values.numpy(force=True)))


def _logit(probability: float) -> float:
    """Return the number whose sigmoid is this probability."""
    return math.log(probability / (1 - probability))


@contextmanager
def probing(model: nn.Module) -> Iterator[GateProbe]:
    """Yield a probe that records every gate of the model until the block ends."""
    probe = GateProbe()
    gates = [module for module in model.modules() if isinstance(module, Gate)]
    hooks = [gate.register_forward_pre_hook(probe.record) for gate in gates]
    try:
        yield probe
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def word_gates(
    translator: Translator, source: list[str], examples: Examples
) -> list[list[tuple[str, float]]]:
    """Return each word of each source sentence, with how far the gate is open for it.

    `examples` are those sentences, encoded. A word's gate is the mean over its subwords and over
    all dimensions.
    """
    model = translator.model.eval()
    gates_by_row = {}
    for rows in translator.batches(examples, BATCH_TOKENS):
        batch = examples.batch(rows)
        with probing(model) as probe:
            fused = model.encode(batch)
            gates = probe.keep()
        if gates is None or gates.size(1) != batch.source.size(1):
            raise InputError("This model's fusion has no gate for each source word.")

        # A model that retrieves several images has a gate for each, which its prior averages.
        token_gates = mix_values(gates, fused.log_prior).cpu()  # (B, length)
        for row, of_sentence in zip(rows, token_gates, strict=True):
            gates_by_row[row] = _by_word(translator, source[row], of_sentence)
    return [gates_by_row[row] for row in range(len(source))]


def _by_word(translator: Translator, sentence: str, token_gates: Tensor) -> list[tuple[str, float]]:
    """Average one sentence's (length,) gates over the subwords of each word that the model saw."""
    masked = translator.mask.apply(sentence)
    word_of_token = torch.tensor(translator.codec.word_of_token(masked))
    unpadded = token_gates[: len(word_of_token)]
    words = []
    for index, word in enumerate(masked.split()):
        words.append((word, unpadded[word_of_token == index].mean().item()))
    return words
