"""Finished trial folders with a chosen effect, made without training."""

import numpy as np

from mmt.scoring.metrics import bleu_of, mean_of
from mmt.support.randomness import stream

SENTENCES, WORDS, EPOCHS = 1000, 12, 40


def _figures(random, gain):
    """A gain of 1 is about 4 BLEU and 0.1 nats."""
    totals = np.tile(WORDS - np.arange(4), (SENTENCES, 1))
    matches = random.binomial(totals, 0.4 + 0.04 * gain)
    lengths = np.full((SENTENCES, 2), WORDS)
    nll = WORDS * random.normal(2 - 0.1 * gain, 0.1, SENTENCES)
    return np.hstack([matches, totals, lengths]), np.stack([nll, lengths[:, 0]], axis=1)


def plant(cell, gain, wrong_cost=0, validation_gain=None, sentence="a dog"):
    folder, random = cell.folder, stream(0, cell.name)
    sentences, scores = {}, {}
    for split, effect in {"val": validation_gain or gain, "test": gain}.items():
        bleu, nll = _figures(random, effect)
        sentences |= {f"{split} bleu": bleu, f"{split} nll": nll}
        scores[split] = {"bleu": bleu_of(bleu.sum(0)), "nll": mean_of(nll.sum(0))}
        if cell.config.images:
            bleu, nll = _figures(random, effect - wrong_cost) if wrong_cost else (bleu, nll)
            sentences |= {f"{split} wrong_bleu": bleu[None], f"{split} wrong_nll": nll[None]}
    rows = [{"epoch": n, "valid_nll": 2 + 1 / (n + 1), "gate_mean": 0.5**n} for n in range(EPOCHS)]
    example = dict.fromkeys(["source", "reference", "right", "wrong"], sentence)
    result = {"status": "done", "scores": scores, "signatures": {"bleu": "planted"}}
    result |= {"most_changed": [example | {"line": 1, "cost": 1}], "without_features": []}
    folder.write_history(rows)
    folder.write_sentences(sentences)
    folder.write("result", result | {"parameters": 1})
