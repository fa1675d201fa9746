"""Gate statistics, read from any model's `Gate` modules while it is evaluated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from mmt.data.batching import Examples
from mmt.errors import InputError
from mmt.gate import Gate
from mmt.model.mixture import mix_values
from mmt.translation.translator import Translator

BATCH_TOKENS = 2**12
QUANTILES = (1, 10, 50, 90, 99)
UNDERFLOW = -math.log(torch.finfo(torch.float32).max)  # below it a float32 sigmoid is exactly 0


class GateProbe:
    def __init__(self) -> None:
        self._calls: dict[Gate, list[tuple[Tensor, Tensor, Tensor]]] = {}
        self._logits: list[Tensor] = []  # each (tokens D,)
        self._means: list[Tensor] = []  # each (tokens, 2): the gate, and the ratio of norms

    def record(self, gate: Gate, arguments: tuple[Tensor, Tensor]) -> None:
        text, visual = arguments
        logits = gate.logits(text, visual)
        opened = logits.double().sigmoid_()  # float32 would underflow when squared
        means = opened.mean(-1)
        ratios = opened.mul_(visual).norm(dim=-1) / text.norm(dim=-1).clamp_min(1e-12)
        self._calls.setdefault(gate, []).append((logits, means, ratios))

    def keep(self, *masks: Tensor) -> Tensor | None:
        """Keep the unpadded part of what was seen since last time; return its (B, length) gate.

        Each gate is matched to the first mask of its own shape. A recurrent decoder calls its
        gate once a step.
        """
        means = None
        for calls in self._calls.values():
            logits, means, ratios = (torch.cat(parts, dim=1) for parts in zip(*calls, strict=True))
            fitting = (mask for mask in masks if mask.shape == ratios.shape)
            real = next(fitting, torch.ones_like(ratios, dtype=torch.bool)).nonzero(as_tuple=True)
            self._logits.append(logits[real].flatten())
            self._means.append(torch.stack([means, ratios], dim=-1)[real])
        self._calls.clear()
        return means

    def statistics(self) -> dict[str, float]:
        if not self._logits:
            return {}
        logits, (mean, ratio) = _sorted(torch.cat(self._logits)), torch.cat(self._means).mean(0)

        def share_above(logit: float) -> Tensor:
            return (logits > logit).count_nonzero().double() / len(logits)

        figures = {
            "gate_mean": mean,
            "gate_above_1e-5": share_above(_logit(1e-5)),
            "gate_above_1e-10": share_above(_logit(1e-10)),
            "gate_awareness": share_above(UNDERFLOW),
            "gate_norm_ratio": ratio,
            **{f"gate_logit_p{q:02}": logits[(len(logits) - 1) * q // 100] for q in QUANTILES},
        }
        return dict(zip(figures, torch.stack([*figures.values()]).tolist(), strict=True))


def _sorted(values: Tensor) -> Tensor:
    """On a CPU, NumPy sorts these millions many times faster than torch."""
    return (
        values.sort().values
        if values.is_cuda
        else torch.from_numpy(np.sort(values.numpy(force=True)))
    )


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


@contextmanager
def probing(model: nn.Module) -> Iterator[GateProbe]:
    probe = GateProbe()
    gates = (module for module in model.modules() if isinstance(module, Gate))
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
    """Each word of each sentence, with its gate averaged over dimensions and subwords."""
    model, found = translator.model.eval(), {}
    for rows in translator.batches(examples, BATCH_TOKENS):
        batch = examples.batch(rows)
        with probing(model) as probe:
            fused = model.encode(batch)
            gates = probe.keep()
        if gates is None or gates.size(1) != batch.source.size(1):
            raise InputError("This model's fusion has no gate for each source word.")
        for row, values in zip(rows, mix_values(gates, fused.log_prior).cpu(), strict=True):
            sentence = translator.mask.apply(source[row])
            places = torch.tensor(translator.codec.word_of_token(sentence))
            found[row] = [
                (word, values[: len(places)][places == place].mean().item())
                for place, word in enumerate(sentence.split())
            ]
    return [found[row] for row in range(len(source))]
