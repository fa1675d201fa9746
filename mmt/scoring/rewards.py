"""Sentence rewards in [0, 1]. Each yields the score of every prefix, one word at a time."""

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

END_WORD = "\n"  # closes a finished sentence and every reference; no real word can equal it
Scorer = Callable[[list[str], list[str]], Iterator[float]]


class Matches:
    """Clipped n-gram matches of a growing sequence, for n from 1 to `orders`."""

    def __init__(self, reference: Sequence[str], orders: int) -> None:
        self.counts = [0] * orders
        self.length = 0
        self._recent: tuple[str, ...] = ()
        items = tuple(reference)
        self._unmatched = Counter(
            items[i : i + n] for n in range(1, orders + 1) for i in range(len(items) - n + 1)
        )

    def add(self, item: str) -> None:
        self._recent = (*self._recent, item)[-len(self.counts) :]
        self.length += 1
        for n in range(1, len(self._recent) + 1):
            if self._unmatched.get(gram := self._recent[-n:]):
                self._unmatched[gram] -= 1
                self.counts[n - 1] += 1


def bleu(words: list[str], reference: list[str]) -> Iterator[float]:
    """Qian et al.'s BLEU-4: it counts the end, and adds one to each order's matches and total."""
    matches = Matches(reference, orders=4)
    for length, word in enumerate(words, 1):
        matches.add(word)
        precisions = [
            (hits + 1) / (max(length - n, 0) + 1) for n, hits in enumerate(matches.counts)
        ]
        yield math.prod(precisions) ** 0.25 * math.exp(min(0, 1 - len(reference) / length))


def chrf(words: list[str], reference: list[str]) -> Iterator[float]:
    """As sacreBLEU's default: character 6-grams, recall weighted twice."""
    characters = "".join(reference).strip()
    matches = Matches(characters, orders=6)
    for word in words:
        for character in word.strip():
            matches.add(character)
        counts = matches.counts[: min(matches.length, len(characters))]
        precision = sum(hits / (matches.length - n) for n, hits in enumerate(counts))
        recall = sum(hits / (len(characters) - n) for n, hits in enumerate(counts))
        yield 5 * precision * recall / (4 * precision + recall) / len(counts) if precision else 0


def rouge_l(words: list[str], reference: list[str]) -> Iterator[float]:
    """F1 of the longest common subsequence."""
    reference = reference[:-1]
    longest, length = [0] * (len(reference) + 1), 0  # against each prefix of the reference
    for word in words:
        if word != END_WORD:
            before, longest, length = longest, [0], length + 1
            for i, other in enumerate(reference):
                longest.append(before[i] + 1 if word == other else max(before[i + 1], longest[i]))
        yield 2 * longest[-1] / max(length + len(reference), 1)


REWARDS: dict[str, Scorer] = {"bleu": bleu, "chrf": chrf, "rouge_l": rouge_l}
TERM = re.compile(r"(?:(\d*\.?\d+(?:e-?\d+)?)\*)?([a-z_][\w-]*)")


class SentenceReward:
    """What reinforcement learning maximises. A plug-in overrides `score`."""

    options: ClassVar[type[Options]] = Options  # each field becomes a key

    def __init__(self, options: Any) -> None:
        """`options` is an instance of the class's `options`."""

    def score(self, words: list[str], reference: list[str], finished: bool) -> float:
        """Of a translation's first words, from 0 to 1. `finished` says that no more will follow."""
        raise fault(self, "score", "is missing")

    def prefixes(self, words: list[str], reference: str) -> list[float]:
        """The score after no words, which is 0, and after each word. END_WORD may close them."""
        scores = [0.0]
        for length, word in enumerate(words, 1):
            finished = word == END_WORD
            score = self.score(words[: length - finished], reference.split(), finished)
            if not isinstance(score, Real):
                raise unexpected(self, "score", "a plain number", score)
            scores.append(float(score))
        return scores

    def mean(self, hypotheses: list[str], references: list[str]) -> float:
        """Over finished sentences, from 0 to 100 as Qian et al. report it."""
        pairs = zip(hypotheses, references, strict=True)
        scores = [self.prefixes([*text.split(), END_WORD], wanted)[-1] for text, wanted in pairs]
        return 100 * sum(scores) / len(scores)


class Reward(SentenceReward):
    """One of our rewards or a weighted sum, written like `0.5*bleu+0.5*chrf`."""

    def __init__(self, text: str) -> None:
        self.weights: dict[str, float] = {}
        for term in "".join(text.lower().split()).split("+"):
            if not (match := TERM.fullmatch(term)):
                raise InputError(f"Cannot read the reward '{text}'. Write it as 0.5*bleu+0.5*chrf.")
            name = match[2].replace("-", "_")
            if name not in REWARDS:
                raise unknown("reward", name, REWARDS)
            self.weights[name] = self.weights.get(name, 0) + float(match[1] or 1)
        self.weights = dict(sorted(self.weights.items()))

    def __str__(self) -> str:
        return "+".join(name if w == 1 else f"{w:g}*{name}" for name, w in self.weights.items())

    def score(self, words: list[str], reference: list[str], finished: bool) -> float:
        return self.prefixes(words + [END_WORD] * finished, " ".join(reference))[-1]

    def prefixes(self, words: list[str], reference: str) -> list[float]:
        totals, wanted = [0.0] * (len(words) + 1), [*reference.split(), END_WORD]
        for name, weight in self.weights.items():
            for length, score in enumerate(REWARDS[name](words, wanted), 1):
                totals[length] += weight * score
        return totals


def find_reward(value: str, sources: Sources | None = None) -> Component[SentenceReward]:
    """A plug-in. Our own rewards are read by `Reward`."""
    if "*" in value or re.search(rf"(^|/)({'|'.join(REWARDS)})\s*\+", value):
        raise InputError(
            f"Cannot read the reward '{value}'. A plug-in stands alone, and may add others in its "
            "own code."
        )
    return Lookup[SentenceReward]("reward", SentenceReward, {}).find(value, sources)


def reward_of(config: Config) -> SentenceReward:
    """The objective's, or BLEU if it has none."""
    if plug_in := config.components.get("reward"):
        return plug_in.kind(config.reward)
    return Reward(getattr(config.objective, "reward", "bleu"))
