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
        self._calls: dict[Gate, list[tuple[Tensor, Tensor]]] = {}
        self._logits: list[Tensor] = []  # each (tokens, D)
        self._ratios: list[Tensor] = []  # each (tokens,)

    def record(self, gate: Gate, arguments: tuple[Tensor, Tensor]) -> None:
        text, visual = arguments
        logits = gate.logits(text, visual)
        taken = logits.double().sigmoid() * visual  # float32 would underflow when squared
        ratios = taken.norm(dim=-1) / text.norm(dim=-1).clamp_min(1e-12)
        self._calls.setdefault(gate, []).append((logits, ratios))

    def keep(self, *masks: Tensor) -> Tensor | None:
        """Keep the unpadded part of what was seen since last time; return its (B, length) gate.

        Each gate is matched to the first mask of its own shape. A recurrent decoder calls its
        gate once a step.
        """
        means = []
        for calls in self._calls.values():
            logits, ratios = (torch.cat(parts, dim=1) for parts in zip(*calls, strict=True))
            fitting = (mask for mask in masks if mask.shape == ratios.shape)
            mask = next(fitting, torch.ones_like(ratios, dtype=torch.bool))
            self._logits.append(logits[mask].flatten())
            self._ratios.append(ratios[mask])
            means.append(logits.double().sigmoid().mean(-1))
        self._calls.clear()
        return means[-1] if means else None

    def statistics(self) -> dict[str, float]:
        if not self._logits:
            return {}
        # On a CPU, NumPy sorts these millions many times faster than torch.
        logits = torch.from_numpy(np.sort(torch.cat(self._logits).numpy(force=True)))
        figures = {
            "gate_mean": logits.double().sigmoid().mean(),
            "gate_above_1e-5": (logits > _logit(1e-5)).double().mean(),
            "gate_above_1e-10": (logits > _logit(1e-10)).double().mean(),
            "gate_awareness": (logits > UNDERFLOW).double().mean(),
            "gate_norm_ratio": torch.cat(self._ratios).mean(),
            **{f"gate_logit_p{q:02}": logits[(len(logits) - 1) * q // 100] for q in QUANTILES},
        }
        return {name: value.item() for name, value in figures.items()}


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
