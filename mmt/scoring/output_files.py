"""Any toolkit's output files: translations, or a score for each sentence."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmt.data.readers.wmt import is_wmt, segments
from mmt.data.references import References
from mmt.data.text import aligned, check_length, exact_lines, read_aligned
from mmt.data.text_forms import (
    Changed,
    as_plain_words,
    has_lost_case,
    has_spaced_viramas,
    in_references_form,
    lowered,
)
from mmt.data.tokenizing import runs_together, unspaced_language
from mmt.errors import InputError
from mmt.scoring.extracting import OUTPUT_FIELDS, REFERENCE_FIELDS, Extraction
from mmt.scoring.extras import Side, check_no_extras
from mmt.support.console import counted, say

SEGMENT = re.compile(r"(.*?) ?Segment (\d{1,9}) score: (\S+)$")
FAIRSEQ_LINES = {  # the letter, the sentence's number and its text
    "H": re.compile(r"H-(\d{1,9})\t[^\t]*(?:\t|$)(.*)"),
    "D": re.compile(r"D-(\d{1,9})\t[^\t]*(?:\t|$)(.*)"),
    "T": re.compile(r"T-(\d{1,9})\t(.*)"),
}
FAIRSEQ_UNKNOWN = "<<unk>>"
ELISION = re.compile(r"\w(?:'|&apos;) ")  # l' eau, where English has dog 's
CLITIC = re.compile(r" (?:'|&apos;)\w")
REMEDY = (
    "Name the translation with {flag}: a field of JSON, or a pattern such as '\\t(.*)' for what "
    "follows a tab. If the text is meant as it is, pass --as-is."
)


@dataclass(frozen=True)
class FileOptions:
    """What the user has said about how files of translations are read."""

    language: str | None = None
    lowercase: bool = False
    normalize: bool = True  # all files get the first reference's form
    extract: str | None = None  # the field or the pattern that holds an output's translation
    extract_ref: str | None = None  # the same, of a reference
    as_is: bool = False  # what most lines of one side carry is meant to be scored


class Output(NamedTuple):
    path: Path
    lines: list[str]
    steps: tuple[str, ...] = ()  # what was done to the file's text, for a signature

    def then(self, changed: Changed) -> "Output":
        return Output(self.path, changed[0], self.steps + changed[1])


class Outputs(NamedTuple):
    references: References
    systems: list[Output]
    language: str
    warnings: list[str]


def read_outputs(
    reference_files: list[Path], paths: list[Path], options: FileOptions | None = None
) -> Outputs:
    """Read references and translations, check them, and bring them into one form."""
    options = options or FileOptions()
    of_references = _extraction("--extract-ref", options.extract_ref, REFERENCE_FIELDS)
    of_outputs = _extraction("--extract", options.extract, OUTPUT_FIELDS)
    wanted = [column for path in reference_files for column in _references(path, of_references)]
    written = [_translations(path, of_outputs) for path in paths]
    count = len(wanted)
    as_written = _aligned(wanted, written)
    texts = [text.then(as_plain_words(text.lines)) for text in as_written]
    warnings = [warning for text in texts[:count] for warning in _check_references(text)]
    if not options.as_is:
        sides = [Side(str(text.path), text.lines) for text in as_written]
        remedies = REMEDY.format(flag="--extract"), REMEDY.format(flag="--extract-ref")
        check_no_extras(sides[count:], sides[:count], *remedies)

    language = (options.language or language_of(texts[0].path, texts[0].lines)).lower()
    if options.lowercase:
        texts = [text._replace(lines=lowered(text.lines)) for text in texts]
    if options.normalize:
        texts[1:] = [_in_form_of(texts[0], text, language) for text in texts[1:]]
    else:
        warnings += _form_warnings(texts[0], texts[1:], language)
    first, *others = (text.lines for text in texts[:count])
    steps = tuple(dict.fromkeys(step for text in texts[:count] for step in text.steps))
    references = References(first, others, by_characters=runs_together(first), steps=steps)
    for warning in warnings:
        say(f"Warning: {warning}")
    return Outputs(references, texts[count:], language, warnings)


def _extraction(flag: str, named: str | None, usual_fields: tuple[str, ...]) -> Extraction:
    try:
        return Extraction(named or "", usual_fields)
    except ValueError as error:
        raise InputError(f"Bad value of {flag}: {error}.") from None


def _aligned(references: list[Output], outputs: list[Output]) -> list[Output]:
    """Return the references and then the outputs, with one line for each sentence."""
    texts = [*references, *outputs]
    columns = aligned([text.path for text in texts], [text.lines for text in texts], blanks=True)
    for text, lines in zip(texts, columns, strict=True):
        if not any(lines):
            raise InputError(f"{text.path} is empty: all its {len(lines)} lines are blank.")
        for number, line in enumerate(lines, 1):
            check_length(" ".join(line.split()), f"{text.path}, line {number}")
    ends_in_blank = not any(lines[-1] for lines in columns[: len(references)])
    if ends_in_blank and len({len(text.lines) for text in texts}) > 1:
        raise InputError(f"{texts[0].path} ends before line {len(columns[0])}, which outputs have.")
    return [text._replace(lines=lines) for text, lines in zip(texts, columns, strict=True)]


def _check_references(references: Output) -> list[str]:
    """Refuse references that are not the real ones. Returns any warnings."""
    path, lines = references.path, references.lines
    if unknown := sum(FAIRSEQ_UNKNOWN in line for line in lines):
        raise InputError(
            f"{path} has {FAIRSEQ_UNKNOWN} in {counted(unknown, 'line')}, where fairseq lost a "
            "word of the reference. Give --ref the real file of references."
        )
    if "" not in lines:
        return []
    return [
        f"{path} has {counted(lines.count(''), 'blank line')} (first: line {lines.index('') + 1}). "
        "As in sacreBLEU, each is a reference of no words."
    ]


def _in_form_of(references: Output, text: Output, language: str) -> Output:
    if has_lost_case(text.lines, references.lines):
        raise InputError(
            f"{text.path} is lower-cased and {references.path} is not, so its scores would be "
            "too low. Pass --lowercase to ignore case."
        )
    rules = language or _tokenizing_rules(references.lines)
    text = text.then(in_references_form(text.lines, References(references.lines), rules))
    if has_spaced_viramas(text.lines) and has_spaced_viramas(references.lines) is False:
        raise InputError(
            f"{text.path} has spaces around each virama, as Moses leaves them, so the ends of its "
            "words are lost. Tokenise the references in the same way, or pass --no-normalize."
        )
    return text


def _form_warnings(references: Output, texts: list[Output], language: str) -> list[str]:
    wanted = References(references.lines)
    warnings = []
    for text in texts:
        _, steps = in_references_form(text.lines, wanted, language or "en")
        if steps or has_lost_case(text.lines, wanted):
            warnings.append(
                f"{text.path} is not in the form of {references.path}, so its scores are too low."
            )
    return warnings


def _tokenizing_rules(references: list[str]) -> str:
    """For references of no known language. Moses's rules differ mainly at apostrophes."""
    text = "\n".join(references)
    return "fr" if len(ELISION.findall(text)) > len(CLITIC.findall(text)) else "en"


def _references(path: Path, extraction: Extraction) -> list[Output]:
    if is_wmt(path):
        return [Output(path, lines) for lines in segments(path, "ref")]
    return [_extracted(path, _sentences(path, "T"), extraction)]


def _translations(path: Path, extraction: Extraction) -> Output:
    if not is_wmt(path):
        return _extracted(path, translations_in(path), extraction)
    first, *others = segments(path, "hyp")
    if others:
        raise InputError(f"{path} holds {1 + len(others)} systems. Give each a file of its own.")
    return _extracted(path, first, extraction)


def translations_in(path: Path) -> list[str]:
    """Return a file's lines, or the translations in it if `fairseq-generate` printed it."""
    return _sentences(path, "HD")


def _sentences(path: Path, letters: str) -> list[str]:
    """Its lines or, from what `fairseq-generate` prints, those of the first letter that it has."""
    lines = exact_lines(path)
    for letter in letters:
        if matches := [match for line in lines if (match := FAIRSEQ_LINES[letter].match(line))]:
            say(f"{path}: reading fairseq's {letter}- lines, in the order of their numbers.")
            return _by_number(path, letter, [(int(match[1]), match[2]) for match in matches])
    return lines


def _extracted(path: Path, lines: list[str], extraction: Extraction) -> Output:
    """Take the translation out of each line, and say what was read."""
    fields = {number: extraction.field_of(line) for number, line in enumerate(lines, 1)}
    if field := next(filter(None, fields.values()), None):
        for number, line in enumerate(lines, 1):
            if line.strip() and fields[number] != field:
                raise InputError(
                    f"{path}, line {number}: it is no whole JSON object with the text '{field}', "
                    "as other lines are."
                )
        say(f"{path}: reading the field '{field}' of each line.")
    translations = [extraction.translation_in(line) for line in lines]
    changed = sum(line.strip() != text for line, text in zip(lines, translations, strict=True))
    if extraction.pattern and not field:
        say(f"{path}: the pattern changed {changed:,} of {counted(len(lines), 'line')}.")
    return Output(path, translations, ("extract",) if changed else ())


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


def language_of(reference: Path, references: list[str]) -> str:
    """From the script where spaces do not split words, and otherwise from the file's name."""
    endings = reference.name.lower().removesuffix(".gz").split(".")[:0:-1]
    named = (ending for ending in endings[:2] if len(ending) == 2 and ending.isalpha())
    return unspaced_language(references[:1000]) or next(named, "")


def read_scores(paths: list[Path], lower_is_better: bool = False) -> np.ndarray:
    """(systems, sentences), from one number a line, or from what COMET or MetricX write."""
    columns = [(path, scores) for path in paths for scores in _systems_in(path, lower_is_better)]
    if len({len(scores) for _, scores in columns}) > 1:
        counts = dict.fromkeys(f"{path} has {len(scores)}" for path, scores in columns)
        raise InputError(f"Line counts differ: {', '.join(counts)}.")
    return np.array([scores for _, scores in columns])


def _systems_in_json(path: Path, lines: list[str], lower_is_better: bool) -> list[list[float]]:
    """COMET writes one object, with a list for each system. MetricX writes an object a line."""
    try:
        if lines[0].endswith("}") and '"prediction"' in lines[0]:
            rows, key = [[json.loads(line) for line in lines if line]], "prediction"
        else:
            rows, key = list(json.loads(" ".join(lines)).values()), "COMET"
        scores = [[str(row[key]) for row in system_rows] for system_rows in rows]
    except (ValueError, LookupError, TypeError, AttributeError):
        scores = []
    if not (scores and all(scores)):
        raise InputError(f"{path} is neither COMET's JSON nor MetricX's, or is cut short.")
    if key == "prediction" and not lower_is_better:
        raise InputError(
            f"{path} has MetricX's scores, which count errors: pass --lower-is-better."
        )
    if len(scores) > 1:
        say(f"{path} holds {len(scores)} systems, each taken as a seed.")
    return [[_number(text, path, n) for n, text in enumerate(column, 1)] for column in scores]


def _systems_in(path: Path, lower_is_better: bool) -> list[list[float]]:
    """`comet-score` prints all its systems together, each line with its system's name."""
    lines = [" ".join(line.split()) for line in exact_lines(path)]
    if lines and lines[0].startswith("{"):
        return _systems_in_json(path, lines, lower_is_better)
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
