"""Any toolkit's output files: translations, or a score for each sentence."""

import math
import re
from pathlib import Path

import numpy as np

from mmt.data.text import check_length, composed, read_aligned
from mmt.data.tokenizing import looks_tokenized
from mmt.errors import InputError
from mmt.support.console import say

HAN, KANA = re.compile(r"[\u4e00-\u9fff]"), re.compile(r"[\u3040-\u30ff]")
COMET_LINE = re.compile(r"Segment \d+ score: (\S+)$")


def read_translations(reference: Path, paths: list[Path]) -> tuple[list[str], list[list[str]]]:
    """A system may leave a line blank, and a reference may not."""
    read_aligned([reference])
    columns = read_aligned([reference, *paths], blanks=True)
    references, *outputs = (list(map(composed, lines)) for lines in columns)
    for path, lines in zip([reference, *paths], [references, *outputs], strict=True):
        if not any(lines):
            raise InputError(f"{path} is empty: all its {len(lines)} lines are blank.")
        for number, line in enumerate(lines, 1):
            check_length(line, f"{path}, line {number}")
    if not references[-1]:
        raise InputError(f"{reference} ends before line {len(references)}, which outputs have.")
    forms = {path: looks_tokenized(lines) for path, lines in zip(paths, outputs, strict=True)}
    wanted = looks_tokenized(references)
    if unlike := [str(path) for path, form in forms.items() if {form, wanted} == {True, False}]:
        words = ("tokenised", "raw") if wanted else ("raw", "tokenised")
        say(
            f"Warning: {reference} looks {words[0]} but {', '.join(unlike)} {words[1]}, so `bleu`, "
            "which takes tokens as they are, will be too low."
        )
    return references, outputs


def language_of(reference: Path, references: list[str]) -> str:
    """From the script where spaces do not split words, and otherwise from the file's name."""
    text = "".join("".join(references[:1000]).split())
    han, kana = len(HAN.findall(text)), len(KANA.findall(text))
    if 2 * (han + kana) > len(text):
        return "ja" if 10 * kana > han else "zh"
    suffix = Path(reference.name.removesuffix(".gz")).suffix[1:].lower()
    return suffix if len(suffix) == 2 else ""


def read_scores(paths: list[Path]) -> np.ndarray:
    """(files, sentences), from one number a line or from what `comet-score` prints."""
    columns = []
    for path in paths:
        (lines,) = read_aligned([path])
        segments = [match[1] for line in lines if (match := COMET_LINE.search(line))]
        columns.append([_number(text, path, n) for n, text in enumerate(segments or lines, 1)])
    if len(set(map(len, columns))) > 1:
        counts = (f"{path} has {len(c)}" for path, c in zip(paths, columns, strict=True))
        raise InputError(f"Line counts differ: {', '.join(counts)}.")
    return np.array(columns)


def _number(text: str, path: Path, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}, line {line}: '{text[:40]}' is not a finite number.")
    return value
