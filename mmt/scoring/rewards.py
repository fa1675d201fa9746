"""Rewards for reinforcement learning: the score of one sampled translation, from 0 to 1.

Training by advantage actor-critic (A2C) rewards each word with how much it raised the score of the
translation so far. So a reward is needed for every prefix. The rewards that are *shipped* with this
project yield those one word at a time, without starting again for each. A *plug-in*, a user's own
Python file, extends `SentenceReward`. A *key* is a setting of a *trial*, which is one run of
training.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any, ClassVar

from mmt.config import Component, Config, Options
from mmt.errors import InputError, unknown
from mmt.plugins.blame import fault, unexpected
from mmt.plugins.lookup import Lookup, Sources

END_WORD = "\n"  # closes a finished sentence and every reference. No real word can equal it.
# Takes the words of a translation and of its reference, and yields the score of each prefix.
Scorer = Callable[[list[str], list[str]], Iterator[float]]


class NgramMatches:
    """Counts the n-grams of a growing sequence that match a reference, for n from 1 to `orders`.

    An n-gram matches at most as often as the reference has it.
    """

    def __init__(self, reference: Sequence[str], orders: int) -> None:
        self.counts = [0] * orders  # of the matches so far, starting with n = 1
        self.length = 0
        self._recent: tuple[str, ...] = ()  # the last `orders` items
        self._unmatched: Counter[tuple[str, ...]] = Counter()
        items = tuple(reference)
        for n in range(1, orders + 1):
            self._unmatched.update(items[start : start + n] for start in range(len(items) - n + 1))

    def add(self, item: str) -> None:
        """Extend the sequence by a word or a character, and count the n-grams that end with it."""
        self._recent = (*self._recent, item)[-len(self.counts) :]
        self.length += 1
        for n in range(1, len(self._recent) + 1):
            ngram = self._recent[-n:]
            if self._unmatched.get(ngram):
                self._unmatched[ngram] -= 1
                self.counts[n - 1] += 1


def bleu(words: list[str], reference: list[str]) -> Iterator[float]:
    """Yield each prefix's BLEU-4, as in Qian et al.

    The end of the sentence counts as a word, and one is added to each order's matches and total.
    """
    matches = NgramMatches(reference, orders=4)
    for length, word in enumerate(words, 1):
        matches.add(word)
        precisions = []
        for order, matched in enumerate(matches.counts):  # Order 0 is of single words.
            total = max(length - order, 0)
            precisions.append((matched + 1) / (total + 1))
        brevity_penalty = math.exp(min(0, 1 - len(reference) / length))
        yield math.prod(precisions) ** 0.25 * brevity_penalty  # the geometric mean of four


def chrf(words: list[str], reference: list[str]) -> Iterator[float]:
    """Yield each prefix's chrF, as sacreBLEU's: up to six characters, with recall counted twice."""
    characters = "".join(reference).strip()
    matches = NgramMatches(characters, orders=6)
    for word in words:
        for character in word.strip():
            matches.add(character)
        # An order that either side is too short for is skipped.
        counts = matches.counts[: min(matches.length, len(characters))]
        # These are sums over the orders. Dividing the F-score by their number makes them means.
        precision = sum(matched / (matches.length - order) for order, matched in enumerate(counts))
        recall = sum(matched / (len(characters) - order) for order, matched in enumerate(counts))
        if precision:  # The F-score with beta = 2 has the factors 1 + beta**2 and beta**2.
            yield 5 * precision * recall / (4 * precision + recall) / len(counts)
        else:
            yield 0


def rouge_l(words: list[str], reference: list[str]) -> Iterator[float]:
    """Yield each prefix's ROUGE-L: the F1 of its longest common subsequence with the reference."""
    reference = reference[:-1]  # without END_WORD
    # The length of the longest common subsequence with each prefix of the reference.
    longest = [0] * (len(reference) + 1)
    length = 0
    for word in words:
        if word != END_WORD:
            length += 1
            before = longest
            longest = [0]
            for position, reference_word in enumerate(reference):
                if word == reference_word:
                    longest.append(before[position] + 1)
                else:
                    longest.append(max(before[position + 1], longest[position]))
        yield 2 * longest[-1] / max(length + len(reference), 1)


REWARDS: dict[str, Scorer] = {"bleu": bleu, "chrf": chrf, "rouge_l": rouge_l}
# One term of a weighted sum of rewards, such as `0.5*bleu`.
TERM = re.compile(r"(?:(?P<weight>\d*\.?\d+(?:e-?\d+)?)\*)?(?P<name>[a-z_][\w-]*)")


class SentenceReward:
    """What reinforcement learning maximises. A plug-in overrides `score`."""

    options: ClassVar[type[Options]] = Options  # Each of its fields becomes a key.

    def __init__(self, options: Any) -> None:
        """Take an instance of the class's `options`, which holds the values of its keys."""

    def score(self, words: list[str], reference: list[str], finished: bool) -> float:
        """Score a translation's first words from 0 to 1. `finished` says that none will follow."""
        raise fault(self, "score", "is missing")

    def prefixes(self, words: list[str], reference: str) -> list[float]:
        """Return the score of each prefix of `words`, beginning with 0 for the empty one.

        A2C rewards each word with the difference between two neighbouring scores. The last of
        `words` is END_WORD if the translation is finished.
        """
        scores = [0.0]
        for length, word in enumerate(words, 1):
            finished = word == END_WORD
            real_words = words[: length - 1] if finished else words[:length]
            score = self.score(real_words, reference.split(), finished)
            if not isinstance(score, Real):
                raise unexpected(self, "score", "a plain number", score)
            scores.append(float(score))
        return scores

    def mean(self, hypotheses: list[str], references: list[str]) -> float:
        """Return the mean reward of whole translations, from 0 to 100 as Qian et al. report it."""
        scores = []
        for hypothesis, reference in zip(hypotheses, references, strict=True):
            words = [*hypothesis.split(), END_WORD]
            scores.append(self.prefixes(words, reference)[-1])
        return 100 * sum(scores) / len(scores)


class Reward(SentenceReward):
    """One of the shipped rewards or a weighted sum of them, written like `0.5*bleu+0.5*chrf`."""

    def __init__(self, text: str) -> None:
        """Parse the sum into a weight for each reward. Refuse an unknown name or a bad term."""
        weights: dict[str, float] = {}
        without_spaces = "".join(text.lower().split())
        for term in without_spaces.split("+"):
            match = TERM.fullmatch(term)
            if not match:
                raise InputError(f"Cannot read the reward '{text}'. Write it as 0.5*bleu+0.5*chrf.")
            name = match["name"].replace("-", "_")
            if name not in REWARDS:
                raise unknown("reward", name, REWARDS)
            weights[name] = weights.get(name, 0) + float(match["weight"] or 1)
        self.weights = dict(sorted(weights.items()))

    def __str__(self) -> str:
        """Write the sum in one fixed way, so that equal rewards give a trial the same id."""
        terms = []
        for name, weight in self.weights.items():
            terms.append(name if weight == 1 else f"{weight:g}*{name}")
        return "+".join(terms)

    def score(self, words: list[str], reference: list[str], finished: bool) -> float:
        """Score one prefix, as `SentenceReward` asks. Training calls the faster `prefixes`."""
        if finished:
            words = [*words, END_WORD]
        return self.prefixes(words, " ".join(reference))[-1]

    def prefixes(self, words: list[str], reference: str) -> list[float]:
        """Return the score of each prefix of `words`, beginning with 0 for the empty one.

        This overrides the method of `SentenceReward`, to take only one pass for each reward. The
        weights are not normalised, so a score can exceed 1 if they add up to more than 1.
        """
        totals = [0.0] * (len(words) + 1)
        reference_words = [*reference.split(), END_WORD]
        for name, weight in self.weights.items():
            for length, score in enumerate(REWARDS[name](words, reference_words), 1):
                totals[length] += weight * score
        return totals


def find_reward(value: str, sources: Sources | None = None) -> Component[SentenceReward]:
    """Return the plug-in reward that a key names. Refuse one that is part of a weighted sum.

    The shipped rewards are not found here, since `Reward` reads them.
    """
    follows_shipped_reward = re.search(rf"(^|/)({'|'.join(REWARDS)})\s*\+", value)
    if "*" in value or follows_shipped_reward:
        raise InputError(
            f"Cannot read the reward '{value}'. A plug-in stands alone, and may add others in its "
            "own code."
        )
    return Lookup[SentenceReward]("reward", SentenceReward, {}).find(value, sources)


def reward_of(config: Config) -> SentenceReward:
    """Return a trial's reward: its plug-in, or else the sum that its objective names.

    An objective without a reward, such as training by likelihood, gets BLEU.
    """
    if plug_in := config.components.get("reward"):
        return plug_in.kind(config.reward)
    return Reward(getattr(config.objective, "reward", "bleu"))
