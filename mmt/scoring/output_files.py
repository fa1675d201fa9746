"""Read any toolkit's output files, for `mmt score`, `mmt compare` and `mmt audit`.

`read_outputs` reads translations with their references. It takes each translation out of whatever
surrounds it, and brings it into the references' *form*: their case, tokens and escapes. Where a
score would be wrong, it refuses. Each change to the text is noted as a *step*, for the *signature*
that tells a reader how a score was made.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmt.data.readers.wmt import is_wmt, segments
from mmt.data.references import References
from mmt.data.text import aligned, check_length, exact_lines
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

# What `fairseq-generate` prints for a hypothesis, a detokenised one and a reference. Each pattern
# gives the sentence's number and its text.
FAIRSEQ_LINES = {
    "H": re.compile(r"H-(\d{1,9})\t[^\t]*(?:\t|$)(.*)"),
    "D": re.compile(r"D-(\d{1,9})\t[^\t]*(?:\t|$)(.*)"),
    "T": re.compile(r"T-(\d{1,9})\t(.*)"),
}
FAIRSEQ_UNKNOWN = "<<unk>>"
ELISION = re.compile(r"\w(?:'|&apos;) ")  # l' eau, where English has dog 's
CLITIC = re.compile(r" (?:'|&apos;)\w")
LINES_FOR_SCRIPT = 1000  # that are looked at to tell a language by its script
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


class OutputFile(NamedTuple):
    """The sentences of one file, whether translations or references."""

    path: Path
    lines: list[str]
    steps: tuple[str, ...] = ()  # what was done to the file's text, for a signature

    def then(self, changed: Changed) -> "OutputFile":
        """Return this file with changed lines, and with the steps that changed them added."""
        lines, steps = changed
        return OutputFile(self.path, lines, self.steps + steps)


class Outputs(NamedTuple):
    """References and translations, all in one form and ready to be scored."""

    references: References
    systems: list[OutputFile]
    language: str  # empty if it is unknown
    warnings: list[str]


def read_outputs(
    reference_files: list[Path], paths: list[Path], options: FileOptions | None = None
) -> Outputs:
    """Read references and translations, check them, and bring them into one form.

    `paths` are the files of translations. Files that would get a wrong score are refused. Lesser
    faults are printed as warnings, and are returned too.
    """
    options = options or FileOptions()
    references, outputs = _read_as_written(reference_files, paths, options)
    references_as_written = references
    outputs_as_written = outputs
    references = [text.then(as_plain_words(text.lines)) for text in references]
    outputs = [text.then(as_plain_words(text.lines)) for text in outputs]

    warnings = []
    for text in references:
        warnings += _check_references(text)
    if not options.as_is:
        _check_only_translations(references_as_written, outputs_as_written)
    language = (options.language or language_of(references[0].path, references[0].lines)).lower()

    texts = [*references, *outputs]
    if options.lowercase:
        texts = [text._replace(lines=lowered(text.lines)) for text in texts]
    first, *others = texts  # The first reference decides the form of all others.
    if options.normalize:
        others = [_in_form_of(first, text, language) for text in others]
    else:
        warnings += _form_warnings(first, others, language)
    further_references = others[: len(references) - 1]
    outputs = others[len(references) - 1 :]

    for warning in warnings:
        say(f"Warning: {warning}")
    return Outputs(_joined(first, further_references), outputs, language, warnings)


def _read_as_written(
    reference_files: list[Path], paths: list[Path], options: FileOptions
) -> tuple[list[OutputFile], list[OutputFile]]:
    """Return the references and the outputs, each with one line for each sentence."""
    of_references = _extraction("--extract-ref", options.extract_ref, REFERENCE_FIELDS)
    of_outputs = _extraction("--extract", options.extract, OUTPUT_FIELDS)
    references = []
    for path in reference_files:
        references += _references(path, of_references)
    outputs = [_translations(path, of_outputs) for path in paths]
    texts = _aligned(references, outputs)
    return texts[: len(references)], texts[len(references) :]


def _check_only_translations(references: list[OutputFile], outputs: list[OutputFile]) -> None:
    """Refuse files in which most lines carry something else too, such as a score or a label."""
    check_no_extras(
        [Side(str(text.path), text.lines) for text in outputs],
        [Side(str(text.path), text.lines) for text in references],
        REMEDY.format(flag="--extract"),
        REMEDY.format(flag="--extract-ref"),
    )


def _joined(first: OutputFile, further: list[OutputFile]) -> References:
    """Join the files of references, with each step that was taken on any of them."""
    steps: list[str] = []
    for text in [first, *further]:
        steps += text.steps
    return References(
        first.lines,
        [text.lines for text in further],
        by_characters=runs_together(first.lines),
        steps=tuple(dict.fromkeys(steps)),
    )


def _extraction(flag: str, named: str | None, usual_fields: tuple[str, ...]) -> Extraction:
    """Build the extraction that a flag asks for, and name the flag if its value is bad."""
    try:
        return Extraction(named or "", usual_fields)
    except ValueError as error:
        raise InputError(f"Bad value of {flag}: {error}.") from None


def _aligned(references: list[OutputFile], outputs: list[OutputFile]) -> list[OutputFile]:
    """Return the references and then the outputs, with one line for each sentence.

    Refuse a file that is all blank, a line that is too long, and references that end before the
    outputs do.
    """
    texts = [*references, *outputs]
    columns = aligned([text.path for text in texts], [text.lines for text in texts], blanks=True)
    for text, lines in zip(texts, columns, strict=True):
        if not any(lines):
            raise InputError(f"{text.path} is empty: all its {len(lines)} lines are blank.")
        for number, line in enumerate(lines, 1):
            check_length(" ".join(line.split()), f"{text.path}, line {number}")
    # Blank lines were added to files that end early. A reference must never be made up so.
    ends_in_blank = not any(lines[-1] for lines in columns[: len(references)])
    if ends_in_blank and len({len(text.lines) for text in texts}) > 1:
        raise InputError(f"{texts[0].path} ends before line {len(columns[0])}, which outputs have.")
    return [text._replace(lines=lines) for text, lines in zip(texts, columns, strict=True)]


def _check_references(references: OutputFile) -> list[str]:
    """Refuse references in which fairseq replaced words. Return a warning of any blank lines."""
    path = references.path
    lines = references.lines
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


def _in_form_of(references: OutputFile, text: OutputFile, language: str) -> OutputFile:
    """Bring a file into the references' form.

    Refuse a file whose form cannot be undone: one that is lower-cased where the references are not,
    or one whose words were split at each virama, a character within words in Indic scripts.
    """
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


def _form_warnings(references: OutputFile, texts: list[OutputFile], language: str) -> list[str]:
    """Warn of each file that `--no-normalize` leaves in another form than the references."""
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
    """Choose the language whose tokenising rules suit references of no known language.

    Moses's rules differ mainly at apostrophes, where French and English are the two styles.
    """
    text = "\n".join(references)
    return "fr" if len(ELISION.findall(text)) > len(CLITIC.findall(text)) else "en"


def _references(path: Path, extraction: Extraction) -> list[OutputFile]:
    """Read a file of references. One of WMT's may hold those of several translators."""
    if is_wmt(path):
        return [OutputFile(path, sentences) for sentences in segments(path, "ref")]
    return [_extracted(path, _sentences(path, letters="T"), extraction)]


def _translations(path: Path, extraction: Extraction) -> OutputFile:
    """Read one system's file of translations."""
    if not is_wmt(path):
        return _extracted(path, translations_in(path), extraction)
    first, *others = segments(path, "hyp")
    if others:
        raise InputError(f"{path} holds {1 + len(others)} systems. Give each a file of its own.")
    return _extracted(path, first, extraction)


def translations_in(path: Path) -> list[str]:
    """Return a file's lines, or the translations in it if `fairseq-generate` printed it."""
    return _sentences(path, letters="HD")


def _sentences(path: Path, letters: str) -> list[str]:
    """Return a file's lines, unless it is what `fairseq-generate` prints.

    In that case return its sentences of one kind, in the corpus's order. `letters` lists the kinds
    by preference: H for hypotheses, D for detokenised ones, and T for references.
    """
    lines = exact_lines(path)
    for letter in letters:
        matches = filter(None, map(FAIRSEQ_LINES[letter].match, lines))
        numbered_sentences = [(int(match[1]), match[2]) for match in matches]
        if numbered_sentences:
            say(f"{path}: reading fairseq's {letter}- lines, in the order of their numbers.")
            return _by_number(path, letter, numbered_sentences)
    return lines


def _extracted(path: Path, lines: list[str], extraction: Extraction) -> OutputFile:
    """Take the translation out of each line, and tell the user which field or pattern was used.

    If any line is JSON with such a field, every line that is not blank must have the same field.
    Otherwise some lines would be scored with their JSON around them.
    """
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
    return OutputFile(path, translations, ("extract",) if changed else ())


def _by_number(path: Path, letter: str, numbered: list[tuple[int, str]]) -> list[str]:
    """Put fairseq's sentences, which it sorts by length, back into the order of their numbers.

    An n-best list repeats a number at once, and its first entry is kept. A number that comes again
    later, or that is missing, is refused.
    """
    texts: dict[int, str] = {}
    previous = None
    for number, text in numbered:
        if number in texts and number != previous:
            raise InputError(f"{path} has {letter}-{number} twice. Give one run's output a file.")
        texts.setdefault(number, text)
        previous = number
    for number in range(len(texts)):
        if number not in texts:
            raise InputError(
                f"{path} lacks {letter}-{number}, so a sentence was skipped or cut off."
            )
    return [texts[number] for number in range(len(texts))]


def language_of(path: Path, lines: list[str]) -> str:
    """Return a file's language, or "" if it cannot be told.

    A language without spaces between its words is known by its script, and any other by a code at
    the end of the file's name, as in `test.de` or `test.de.txt`.
    """
    if language := unspaced_language(lines[:LINES_FOR_SCRIPT]):
        return language
    _, *extensions = path.name.lower().removesuffix(".gz").split(".")
    for extension in reversed(extensions[-2:]):
        if len(extension) == 2 and extension.isalpha():
            return extension
    return ""
