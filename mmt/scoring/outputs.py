"""Any toolkit's output files: translations, or a score for each sentence."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmt.data.marks import SENTENCEPIECE, joined, marks_in
from mmt.data.references import References
from mmt.data.text import aligned, check_length, composed, exact_lines, read_aligned
from mmt.data.tokenizing import runs_together, unspaced_language
from mmt.errors import InputError
from mmt.scoring import forms
from mmt.support.console import counted, say

COMET_LINE = re.compile(r"Segment \d+ score: (\S+)$")
SEGMENT = re.compile(r"(.*?) ?Segment (\d{1,9}) score: (\S+)$")
FAIRSEQ_LINES = {  # the letter, the sentence's number and its text
    "H": re.compile(r"H-(\d{1,9})\t[^\t]*(?:\t|$)(.*)"),
    "D": re.compile(r"D-(\d{1,9})\t[^\t]*(?:\t|$)(.*)"),
    "T": re.compile(r"T-(\d{1,9})\t(.*)"),
}


class Output(NamedTuple):
    path: Path
    lines: list[str]
    steps: tuple[str, ...] = ()  # what was done to the file's text, for a signature

    def then(self, changed: forms.Changed) -> "Output":
        return Output(self.path, changed[0], self.steps + changed[1])


def read_outputs(
    reference_files: list[Path],
    paths: list[Path],
    language: str | None = None,
    lowercase: bool = False,
    normalize: bool = False,
) -> tuple[References, list[Output], str]:
    """The references, each system's translations, and their language."""
    files = [*reference_files, *paths]
    read = [_sentences(path, "T") for path in reference_files]
    read += [_sentences(path, "HD") for path in paths]
    columns = [list(map(composed, lines)) for lines in aligned(files, read, blanks=True)]
    for path, lines in zip(files, columns, strict=True):
        if not any(lines):
            raise InputError(f"{path} is empty: all its {len(lines)} lines are blank.")
        for number, line in enumerate(lines, 1):
            check_length(line, f"{path}, line {number}")
    count = len(reference_files)
    if not any(lines[-1] for lines in columns[:count]) and len(set(map(len, read))) > 1:
        raise InputError(f"{files[0]} ends before line {len(columns[0])}, which outputs have.")
    words = [_in_words(path, lines) for path, lines in zip(files, columns, strict=True)]
    first, *others = (each.lines for each in words[:count])
    for each in (each for each in words[:count] if "" in each.lines):
        say(
            f"Warning: {each.path} has {counted(each.lines.count(''), 'blank line')} (first: line "
            f"{each.lines.index('') + 1}). As in sacreBLEU, each is a reference of no words."
        )
    language = (language or language_of(files[0], first)).lower()
    steps = tuple(dict.fromkeys(step for each in words[:count] for step in each.steps))
    references = References(first, others, by_characters=runs_together(first), steps=steps)
    outputs = words[count:]
    for change in [forms.in_case_of, forms.in_tokens_of] if normalize else []:
        outputs = [each.then(change(first, each.lines, language)) for each in outputs]
    outputs = [  # SentencePiece's pieces do not show which spaces a tokeniser would have made
        each.then(forms.in_tokens_of(first, each.lines, language))
        if each.steps == (SENTENCEPIECE.step,) and not normalize
        else each
        for each in outputs
    ]
    if lowercase:
        references = references.changed(forms.lowered)
        outputs = [each._replace(lines=forms.lowered(each.lines)) for each in outputs]
    systems = {str(each.path): each.lines for each in outputs}
    for warning in forms.mismatches(str(files[0]), references, systems):
        say(f"Warning: {warning}")
    return references, outputs, language


def read_translations(reference: Path, paths: list[Path]) -> tuple[list[str], list[list[str]]]:
    references, outputs, _ = read_outputs([reference], paths)
    return references, [each.lines for each in outputs]


def _sentences(path: Path, letters: str) -> list[str]:
    """Its lines or, from what `fairseq-generate` prints, those of the first letter that it has."""
    lines = exact_lines(path)
    for letter in letters:
        if matches := [match for line in lines if (match := FAIRSEQ_LINES[letter].match(line))]:
            say(f"{path}: reading fairseq's {letter}- lines, in the order of their numbers.")
            lines = _by_number(path, letter, [(int(each[1]), each[2]) for each in matches])
            break
    return [" ".join(line.split()) for line in lines]


def _by_number(path: Path, letter: str, numbered: list[tuple[int, str]]) -> list[str]:
    """Of a sentence's n-best list, the first."""
    found: dict[int, str] = {}
    for place, (number, text) in enumerate(numbered):
        if number in found and numbered[place - 1][0] != number:
            raise InputError(f"{path} has {letter}-{number} twice. Give one run's output a file.")
        found.setdefault(number, text)
    for number in (number for number in range(len(found)) if number not in found):
        raise InputError(f"{path} lacks {letter}-{number}, so a sentence was skipped or cut off.")
    return [found[number] for number in range(len(found))]


def _in_words(path: Path, lines: list[str]) -> Output:
    if not (marks := marks_in(lines, rare_too=True)):
        return Output(path, lines)
    say(f"{path}: subwords marked with {marks.sign} were joined into words.")
    return Output(path, joined(lines, marks), (marks.step,))


def language_of(reference: Path, references: list[str]) -> str:
    """From the script where spaces do not split words, and otherwise from the file's name."""
    endings = reference.name.lower().removesuffix(".gz").split(".")[:0:-1]
    named = (each for each in endings[:2] if len(each) == 2 and each.isalpha())
    return unspaced_language(references[:1000]) or next(named, "")


def read_scores(paths: list[Path]) -> np.ndarray:
    """(systems, sentences), from one number a line or from what `comet-score` prints."""
    columns = [(path, scores) for path in paths for scores in _systems_in(path)]
    if len({len(scores) for _, scores in columns}) > 1:
        counts = dict.fromkeys(f"{path} has {len(scores)}" for path, scores in columns)
        raise InputError(f"Line counts differ: {', '.join(counts)}.")
    return np.array([scores for _, scores in columns])


def _systems_in(path: Path) -> list[list[float]]:
    """`comet-score` prints all its systems together, each line with its system's name."""
    lines = [" ".join(line.split()) for line in exact_lines(path)]
    systems: dict[str, dict[int, float]] = defaultdict(dict)
    for line, match in enumerate(map(SEGMENT.match, lines), 1):
        if match and int(match[2]) in systems[match[1]]:
            raise InputError(
                f"{path}, line {line}: segment {match[2]} of '{match[1]}' comes twice."
            )
        if match:
            systems[match[1]][int(match[2])] = _number(match[3], path, line)
    if not systems:
        return [[_number(text, path, n) for n, text in enumerate(read_aligned([path])[0], 1)]]
    for name, scores in systems.items():
        if min(scores) > 1 or max(scores) - min(scores) >= len(scores):
            raise InputError(f"{path} lacks some segments of '{name}'.")
    if len(systems) > 1:
        say(f"{path} holds {len(systems)} systems, each taken as a seed: {', '.join(systems)}.")
    return [[scores[number] for number in sorted(scores)] for scores in systems.values()]


def _number(text: str, path: Path, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}, line {line}: '{text[:40]}' is not a finite number.")
    return value
