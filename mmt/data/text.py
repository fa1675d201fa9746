"""Reading text files, one sentence a line."""

import gzip
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mmt.errors import InputError

MAX_WORDS, MAX_CHARACTERS = 1000, 10_000  # of one sentence


def composed(sentence: str) -> str:
    """With each accent in its usual form. Not for file names, which must stay as they are."""
    return unicodedata.normalize("NFC", sentence)


def too_long(sentence: str) -> bool:
    return len(sentence) > MAX_CHARACTERS or sentence.count(" ") >= MAX_WORDS


def check_length(sentence: str, place: str) -> None:
    if too_long(sentence):
        raise InputError(
            f"{place}: past the limit of {MAX_WORDS:,} words or {MAX_CHARACTERS:,} characters a "
            "sentence. Give one sentence a line."
        )


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def stream_lines(file: IO[bytes], name: str) -> Iterator[str]:
    """As `read_lines`, holding one line at a time."""
    number = 0
    try:
        while data := file.readline(8 * MAX_CHARACTERS):
            number += 1
            line = data.decode("utf-8-sig")
            check_length(line, f"{name}, line {number}")
            yield " ".join(line.split())
    except UnicodeDecodeError:
        raise InputError(f"{name}, line {number}: not UTF-8. Save the file as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"Cannot read {name}: {error}") from None


def read_text(path: Path) -> str:
    try:
        with open_bytes(path) as file:
            return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def read_lines(path: Path) -> list[str]:
    """The file's lines, with runs of white space made single spaces.

    Only a line feed ends a line: any other separator would shift every later image.
    """
    lines = read_text(path).split("\n")
    if not lines[-1]:
        lines.pop()
    return [" ".join(line.split()) for line in lines]


def read_aligned(paths: list[Path], *, blanks: bool = False) -> list[list[str]]:
    """Files whose lines correspond. Blank lines past the common end are dropped.

    A blank line before the end is refused unless `blanks` is set, as it is for system output.
    """
    columns = [read_lines(path) for path in paths]
    filled = [max((i for i, line in enumerate(lines, 1) if line), default=0) for lines in columns]
    for path, lines, count in zip(paths, columns, filled, strict=True):
        if not lines or not (count or blanks):
            raise InputError(f"{path} is empty (0 lines).")
        if not blanks and "" in lines[:count]:
            raise InputError(
                f"{path}, line {lines.index('') + 1}: the line is blank, which may shift every "
                "later sentence. Fill it, or remove it along with any line that belongs to it."
            )
    counts = [min(len(lines), max(filled)) for lines in columns] if blanks else filled
    if len(set(counts)) > 1:
        listed = ", ".join(f"{path} has {n}" for path, n in zip(paths, counts, strict=True))
        raise InputError(f"Line counts differ: {listed}.")
    if not counts[0]:
        raise InputError(f"{paths[0]} is empty (only blank lines).")
    return [lines[: counts[0]] for lines in columns]
