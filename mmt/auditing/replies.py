"""From what a system replied to its translation, or to the reason why it gave none.

No phrase is looked for. A reply that is no translation gives itself away: it is given for many
sources, it is in another language, or it has nothing to do with its sentence.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from statistics import mean
from typing import Any, NamedTuple

from sacrebleu.metrics import CHRF

from mmt.data.masking import MASK
from mmt.data.tokenizing import sampled

REASONING = r"think|thinking|thought|reasoning|analysis"
REASONING_START = re.compile(rf"[<\[◁]({REASONING})[>\]▷]", re.IGNORECASE)
REASONING_END = re.compile(
    rf"[<\[◁]/({REASONING})[>\]▷]|<\|channel\|>final<\|message\|>|assistantfinal", re.IGNORECASE
)
MARKUP = re.compile(r"```\w*|</?(?!mask>|unk>)[a-z_]+>|<\|\w+\|>|\*\*")
BULLET = re.compile(r"^(#+|>|[-*•]|\d\.) ")
QUOTED = re.compile(r"""["“„«「『'‘`*_]\s?(.+?)\s?["”“»」』'’`*_]([.。]?)""")
QUOTES = re.compile(r'["“”„«»「」『』]')
COLON = re.compile(r":(?: |$)|：")
REMARK = re.compile(r"(?<=[.!?。])\s*[(（][^()（）]+[)）]\.?$")

MANY_SOURCES = 3
LEAST_RELATED = 3  # chrF above that with other sentences' references
CLEARLY_RELATED = 30  # chrF, though references that follow a template are all as near
CHANCE_ROWS = 8
CHAT_LANGUAGES = "en", "zh"  # that models fall back into
SURE = 0.95  # of a reply's language
MOST_MISJUDGED = 0.05  # of the references, or else languages are not told apart
LENGTHS = 1 / 3, 2  # of a reply, over its reference's
SLACK = 15  # characters


class Fault(StrEnum):
    """Why a reply is no translation. Each value completes "12 replies ..."."""

    EMPTY = "were empty or refused"
    CUT = "were cut short, so raise reply_tokens"
    REJECTED = "were rejected by the server"
    STOCK = "were the same for many sentences"
    LANGUAGE = "were in another language"


@dataclass(frozen=True)
class Failure:
    """What a system gives in place of a reply."""

    fault: Fault
    detail: str = ""  # such as the server's own words


Reply = str | Failure | None


class Reading(NamedTuple):
    translation: str  # empty if it failed
    fault: Fault | None = None
    is_doubtful: bool = False  # it is scored, but may be no translation


class Asked(NamedTuple):
    row: int
    source: str
    reply: Reply


def without_reasoning(reply: Reply) -> str | Failure:
    if not isinstance(reply, str):
        return reply or Failure(Fault.EMPTY)
    answer = REASONING_END.split(reply)[-1].strip()
    if REASONING_START.match(answer):
        return Failure(Fault.CUT)
    return answer or Failure(Fault.EMPTY)


def read_plainly(asked: Sequence[Asked]) -> list[Reading]:
    """For a translation model, whose every output is its translation."""
    return [
        Reading(reply) if isinstance(reply, str) else Reading("", Fault.EMPTY)
        for _, _, reply in asked
    ]


class ReplyReader:
    """Reads the replies to the sentences that have these raw references."""

    def __init__(self, references: list[str], languages: list[str], is_masked: bool) -> None:
        self.references, self.is_masked = references, is_masked
        self._languages = LanguageCheck(references, languages)
        self._chrf = CHRF(lowercase=True)
        self._relatedness = cache(self._chrf_above_chance)

    def read(self, asked: Sequence[Asked]) -> list[Reading]:
        """Give it every kind of image at once, since a stock reply shows only among many."""
        answers = [without_reasoning(reply) for _, _, reply in asked]
        passages = [
            _passages(answer, source, self.references[row]) if isinstance(answer, str) else []
            for answer, (row, source, _) in zip(answers, asked, strict=True)
        ]
        stock = self._stock_passages(asked, passages)
        readings = [
            Reading("", answer.fault)
            if isinstance(answer, Failure)
            else self._choose(question.row, passage, stock)
            for question, answer, passage in zip(asked, answers, passages, strict=True)
        ]
        return readings if self.is_masked else self._with_doubts(asked, readings)

    def _choose(self, row: int, passages: list[str], stock: set[str]) -> Reading:
        """The first passage that can be the translation. Any later one is a remark or a variant."""
        faults = []
        for passage in passages:
            if passage in stock:
                faults.append(Fault.STOCK)
            elif self._languages.is_foreign(passage, self.references[row]):
                faults.append(Fault.LANGUAGE)
            else:
                return Reading(passage)
        return Reading("", faults[0] if faults else Fault.EMPTY)

    def _stock_passages(self, asked: Sequence[Asked], passages: list[list[str]]) -> set[str]:
        """Those given for many sources, and no nearer to their references than to any other."""
        rows: dict[str, dict[str, int]] = defaultdict(dict)
        for (row, source, _), own in zip(asked, passages, strict=True):
            for passage in own:
                rows[passage].setdefault(
                    " ".join(re.findall(r"\w+", source.replace(MASK, ""))), row
                )
        return {
            passage
            for passage, given_for in rows.items()
            if len(given_for) >= MANY_SOURCES
            and mean(self._relatedness(passage, row) for row in _spread([*given_for.values()]))
            < LEAST_RELATED
        }

    def _with_doubts(self, asked: Sequence[Asked], readings: list[Reading]) -> list[Reading]:
        """Doubt a reply of an odd length, or one that is unrelated to a sentence which the system
        does translate with another image. With words hidden, an honest guess looks like that."""
        variants: dict[int, set[str]] = defaultdict(set)
        for question, reading in zip(asked, readings, strict=True):
            if not reading.fault:
                variants[question.row].add(reading.translation)

        def is_doubtful(row: int, text: str) -> bool:
            expected = len(self.references[row])
            if not LENGTHS[0] * expected - SLACK / 3 <= len(text) <= LENGTHS[1] * expected + SLACK:
                return True
            if len(variants[row]) == 1 or self._relatedness(text, row) >= LEAST_RELATED:
                return False
            return any(self._relatedness(other, row) > 5 * LEAST_RELATED for other in variants[row])

        return [
            reading._replace(
                is_doubtful=not reading.fault and is_doubtful(row, reading.translation)
            )
            for (row, _, _), reading in zip(asked, readings, strict=True)
        ]

    def _chrf_above_chance(self, text: str, row: int) -> float:
        own, *others = (
            self._chrf.sentence_score(text, [self.references[n]]).score
            for n in [row, *_spread(range(len(self.references)))]
        )
        return own if own > CLEARLY_RELATED else own - mean(others)


def _spread(rows: Sequence[int]) -> Sequence[int]:
    """A few, from all over."""
    return rows[:: -(-len(rows) // CHANCE_ROWS)]


def _passages(answer: str, source: str, reference: str) -> list[str]:
    """The lines of an answer, each without its label, markup and quotes, unless the source has
    such things itself."""
    lines = []
    for line in _json_text(MARKUP.sub("", answer).strip()).splitlines():
        line = line.strip()
        if not re.match(r"\W|\d", source):
            line = BULLET.sub("", line)
        if (colon := COLON.search(line)) and _is_label(line[: colon.start()], source, reference):
            line = line[colon.end() :].strip()
        if "(" not in source:
            line = REMARK.sub("", line)
        quoted = QUOTED.fullmatch(line)
        if quoted and not QUOTED.fullmatch(source) and _is_one_quotation(quoted[1], source):
            line = quoted[1] if quoted[1].endswith((".", "。", "!", "?")) else quoted[1] + quoted[2]
        if re.search(r"\w", line):
            lines.append(line)
    return lines


def _is_label(start: str, source: str, reference: str) -> bool:
    """Whether the words before a colon are about the translation, and no part of it."""
    if COLON.search(source) and COLON.search(reference):
        return False
    words = re.findall(r"\w+", start.lower())
    shared = sum(len(word) for word in words if word in reference.lower())
    return 2 * shared < sum(map(len, words))


def _is_one_quotation(inside: str, source: str) -> bool:
    """Unlike `"Open" and "Shut"`, whose outer quotes do not belong together."""
    return len(QUOTES.findall(inside)) >= len(QUOTES.findall(source))


def _json_text(answer: str) -> str:
    """The texts of a JSON object, a line each."""
    with suppress(ValueError):
        if isinstance(fields := json.loads(answer), dict):
            texts = {key: text for key, text in fields.items() if isinstance(text, str)}
            return "\n".join(map(texts.__getitem__, sorted(texts, key=lambda k: "transl" not in k)))
    return answer


class LanguageCheck:
    """Tells the target language from a few others, if it can do so on the references."""

    def __init__(self, references: list[str], languages: list[str]) -> None:
        source, self._target = (language.partition("_")[0] for language in languages)
        self._identifier = _identifier(frozenset({source, self._target, *CHAT_LANGUAGES}))
        sample = sampled(references)
        if sum(map(self._is_other, sample)) > MOST_MISJUDGED * len(sample):
            self._identifier = None

    def is_foreign(self, text: str, reference: str) -> bool:
        return self._is_other(text.replace(MASK, "")) and not self._is_other(reference)

    def _is_other(self, text: str) -> bool:
        if self._identifier is None or self._target not in self._identifier.labels:
            return False
        return dict(self._identifier.rank(text))[self._target] < 1 - SURE


@cache
def _identifier(languages: frozenset[str]) -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(languages.intersection(identifier.labels))
    return identifier


def fault_counts(readings: Iterable[Reading]) -> list[str]:
    """A clause for each kind of fault, the commonest first."""
    counts = Counter(reading.fault for reading in readings if reading.fault)
    return [f"{count:,} {fault}" for fault, count in counts.most_common()]
