"""Measuring how likely a model finds given translations, by feeding it each one token by token.

The negative log-likelihood (NLL) of the references is the loss on validation during training, and
one of a run's final scores. The same pass also measures the *fusion*, which is the part of the
model that brings in the image. Its *figures* say how far its gates opened, and how varied the
images were that it retrieved.
"""

from dataclasses import dataclass

import numpy as np
import torch

from mmt.data.batching import Examples
from mmt.translation.gates import probing
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank

BATCH_TOKENS = {"cpu": 2**11, "cuda": 2**15}  # by the type of device


@dataclass(frozen=True)
class Likelihoods:
    """The NLL of each sentence of a set, and the fusion's figures on that set."""

    nll: np.ndarray  # (sentences,): in nats, summed over each sentence's tokens
    tokens: np.ndarray  # (sentences,)
    loss: float  # the label-smoothed loss of a token, as training minimises it
    figures: dict[str, float]  # of the gates and of retrieval, if the model has those

    @property
    def mean(self) -> float:
        """The NLL of a token, over the whole set."""
        return float(self.nll.sum() / self.tokens.sum())

    @property
    def counts(self) -> np.ndarray:
        """Each sentence's nats and tokens, as (sentences, 2), which is how a run stores them."""
        return np.stack([self.nll, self.tokens], axis=1)


@torch.no_grad()
def measure(translator: Translator, examples: Examples) -> Likelihoods:
    """Return the likelihoods of the targets of examples that are already encoded."""
    model = translator.model.eval()
    smoothing = translator.config.training.label_smoothing
    nll = np.zeros(len(examples))
    summed_loss = 0.0
    retrieved_images = []
    prior_entropies = []  # of each sentence's distribution over its retrieved images

    with probing(model) as probe:
        for rows in translator.batches(examples, BATCH_TOKENS[examples.device.type]):
            batch = examples.batch(rows)
            fused = model.encode(batch)
            probe.keep(fused.memories[0].mask, model.real(batch.source))  # the encoder's gates

            target_mask = model.real(batch.target)
            losses = model.losses(fused, batch.target, target_mask, smoothing)
            probe.keep(target_mask)  # the decoder's gates
            nll[rows] = losses.nll.sum(1, dtype=torch.float64).cpu().numpy()
            summed_loss += losses.smoothed.sum(dtype=torch.float64).item()

            if fused.retrieved is not None:
                is_image = fused.retrieved >= 0  # a negative number stands for no image
                retrieved_images.append(fused.retrieved[is_image])
            if fused.log_prior is not None:
                prior_entropies.append(torch.special.entr(fused.log_prior.exp()).sum(1))

    figures = probe.statistics()
    if retrieved_images:
        figures["distinct_retrieved"] = len(torch.cat(retrieved_images).unique())
    if prior_entropies:
        figures["prior_entropy"] = torch.cat(prior_entropies).mean().item()
    tokens = examples.target.lengths
    return Likelihoods(nll, tokens, float(summed_loss / tokens.sum()), figures)


def likelihoods(
    translator: Translator, source: list[str], target: list[str], images: Bank | None
) -> Likelihoods:
    """Return the likelihoods of tokenised target sentences, given their sources and images."""
    return measure(translator, translator.examples(source, target, images))
