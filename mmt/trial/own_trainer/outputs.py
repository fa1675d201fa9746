"""Reads what a user's own training program, the *trainer*, has written, and refuses any fault.

The trainer reads sets of sentences from its folder DATA. For each, it writes translations into its
folder OUT, and perhaps each sentence's negative log-likelihood (NLL) too. `trial.py` scores what is
read here.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmt.data.text import check_length, read_lines
from mmt.errors import InputError
from mmt.scoring.output_files import translations_in
from mmt.trial.own_trainer.job import TextSet
from mmt.trial.own_trainer.process import RunFolder

ROUNDING = 1e-3  # nats by which the NLL of a certain sentence may fall below zero


@dataclass(frozen=True)
class TrainerOutputs:
    """What a trainer wrote, by the name of each set in its DATA folder."""

    translations: dict[str, list[str]]
    nll: dict[str, np.ndarray]  # (sentences, 2): nats, and tokens. Empty if it wrote none


def read_outputs(script: Path, sets: list[TextSet], folder: RunFolder) -> TrainerOutputs:
    """Read the outputs that are due for these sets. A fault names its file and the log."""
    to_translate = [text_set for text_set in sets if text_set.to_translate]
    to_score = [text_set for text_set in sets if text_set.to_score]
    if not any(_nll_file(folder, text_set).exists() for text_set in to_score):
        to_score = []  # a trainer need not write any, but one that does must write all
    try:
        return TrainerOutputs(
            translations={
                text_set.name: _translations(folder, text_set) for text_set in to_translate
            },
            nll={text_set.name: _nll(folder, text_set) for text_set in to_score},
        )
    except InputError as error:
        raise InputError(
            f"{script.name} ended without an error, but its output is at fault: {error} "
            f"See its log, {folder.log}"
        ) from None


def _translations(folder: RunFolder, text_set: TextSet) -> list[str]:
    """Read a set's translations, from plain lines or from what `fairseq-generate` prints."""
    path = folder.out / f"{text_set.name}.txt"
    if not path.exists():
        raise InputError(f"{path} is missing. Translate each set in DATA/to_translate.txt.")
    lines = translations_in(path)
    _check_count(path, len(lines), text_set)
    for number, line in enumerate(lines, 1):
        check_length(line, f"{path}, line {number}")
    return lines


def _nll_file(folder: RunFolder, text_set: TextSet) -> Path:
    return folder.out / f"{text_set.name}.nll"


def _nll(folder: RunFolder, text_set: TextSet) -> np.ndarray:
    """Read a set's NLL file, as an array of (sentences, 2): nats, and tokens."""
    path = _nll_file(folder, text_set)
    if not path.exists():
        raise InputError(f"{path} is missing. Score each set in DATA/to_score.txt, or none.")
    lines = read_lines(path)
    _check_count(path, len(lines), text_set)
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(_nats_and_tokens(line))
        except ValueError:
            raise InputError(
                f"{path}, line {number}: '{line[:40]}' is not a sentence's negative "
                "log-likelihood, which is finite and not below 0, and then its number of tokens."
            ) from None
    return np.array(rows)


def _nats_and_tokens(line: str) -> tuple[float, float]:
    """Read one line of an NLL file. Raise ValueError unless it holds a possible NLL and length."""
    nats, tokens = map(float, line.split())
    if not math.isfinite(nats) or nats < -ROUNDING or tokens < 1 or not tokens.is_integer():
        raise ValueError(line)
    return nats, tokens


def _check_count(path: Path, count: int, text_set: TextSet) -> None:
    """Refuse a file that has another number of lines than its set has sentences."""
    expected = len(text_set.source)
    if count != expected:
        raise InputError(
            f"{path} has {count:,} lines, but {text_set.name} has {expected:,} sentences."
        )
