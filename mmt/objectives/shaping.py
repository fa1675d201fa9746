"""From a sampled sentence to the return that each of its steps is credited with."""

import numpy as np

from mmt.data.vocabulary import Codec
from mmt.scoring.rewards import END_WORD, SentenceReward


def token_scores(
    tokens: list[int], reference: str, codec: Codec, reward: SentenceReward
) -> np.ndarray:
    """The score after each token. Part of a word earns nothing until the word is complete."""
    words = codec.words(tokens)
    ending = [END_WORD] if tokens[-1] == codec.specials.end else []
    scores = np.array(reward.prefixes([*words.values(), *ending], reference))
    complete = np.searchsorted(list(words), np.arange(len(tokens)), side="right")
    complete[-1] = len(scores) - 1
    return scores[complete]


def returns(scores: np.ndarray, shaping: str) -> np.ndarray:
    if shaping == "shaped":  # the gains still to come sum to the final score less the present one
        return scores[-1] - np.concatenate([[0], scores[:-1]])
    return np.full_like(scores, scores[-1]) if shaping == "terminal" else scores
