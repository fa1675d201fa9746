"""Teacher-forced evaluation: each sentence's NLL, and what the fusion did meanwhile."""

from dataclasses import dataclass

import numpy as np
import torch

from mmt.data.batching import Examples
from mmt.translation.gates import probing
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

BATCH_TOKENS = {"cpu": 2**11, "cuda": 2**15}


@dataclass(frozen=True)
class Likelihoods:
    nll: np.ndarray  # summed over each sentence, in nats
    tokens: np.ndarray
    loss: float  # label-smoothed, per token
    figures: dict[str, float]

    @property
    def mean(self) -> float:
        return float(self.nll.sum() / self.tokens.sum())

    @property
    def counts(self) -> np.ndarray:
        """(sentences, 2): nats, and tokens."""
        return np.stack([self.nll, self.tokens], axis=1)


@torch.no_grad()
def measure(translator: Translator, examples: Examples) -> Likelihoods:
    model, smoothing = translator.model.eval(), translator.config.training.label_smoothing
    nll, loss = np.zeros(len(examples)), 0.0
    retrieved, entropies = [], []
    with probing(model) as probe:
        for rows in translator.batches(examples, BATCH_TOKENS[examples.device.type]):
            batch = examples.batch(rows)
            fused, mask = model.encode(batch), model.real(batch.target)
            probe.keep(fused.memories[0].mask, model.real(batch.source))
            losses = model.losses(fused, batch.target, mask, smoothing)
            probe.keep(mask)
            nll[rows] = losses.nll.sum(1, dtype=torch.float64).cpu().numpy()
            loss += losses.smoothed.sum(dtype=torch.float64).item()
            if fused.retrieved is not None:
                retrieved.append(fused.retrieved[fused.retrieved >= 0])
            if fused.log_prior is not None:
                entropies.append(torch.special.entr(fused.log_prior.exp()).sum(1))
    figures = probe.statistics()
    if retrieved:
        figures["distinct_retrieved"] = len(torch.cat(retrieved).unique())
    if entropies:
        figures["prior_entropy"] = torch.cat(entropies).mean().item()
    tokens = examples.target.lengths
    return Likelihoods(nll, tokens, float(loss / tokens.sum()), figures)


def likelihoods(
    translator: Translator, source: list[str], target: list[str], images: Bank | None
) -> Likelihoods:
    return measure(translator, translator.examples(source, target, images))
