"""Reading text files, one sentence a line."""

import gzip
import html
import re
import unicodedata
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeGuard

from mmt.errors import InputError

MAX_WORDS, MAX_CHARACTERS = 1000, 10_000  # of one sentence
READ_BYTES = 2**18


def composed(sentence: str) -> str:
    """With each accent in its usual form. Not for file names, which must stay as they are."""
    return unicodedata.normalize("NFC", sentence)


def letters(sentence: str) -> str:
    """What stays the same whether a sentence is raw or tokenised."""
    return re.sub(r"\W", "", composed(html.unescape(html.unescape(sentence))).lower())


def is_text(value: object) -> TypeGuard[str]:
    """JSON's escapes can spell what no text file holds: a zero, or half of a character."""
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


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
    """As `read_lines`, holding only a part of the file at a time."""
    return chain.from_iterable(arriving_lines(file, name))


def arriving_lines(file: Any, name: str) -> Iterator[list[str]]:
    """After each read, the lines that it completed. A pipe is read only as far as it is filled."""
    read, done, breaks, rest = getattr(file, "read1", file.read), 0, 0, b""
    while True:
        try:
            data = read(READ_BYTES)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"Cannot read {name}: {error}") from None
        *whole, rest = (rest + data).split(b"\n")
        lines = []
        for number, encoded in enumerate([*whole, rest] if rest and not data else whole, done + 1):
            line = _decoded(encoded, name, number)
            breaks += line.strip().count("\r")
            _check_line_ends(breaks, number, name)
            lines.append(" ".join(line.split()))
            check_length(lines[-1], f"{name}, line {number}")
        done += len(lines)
        if len(rest) > 8 * MAX_CHARACTERS:  # too long whatever follows, so do not wait for its end
            _check_line_ends(rest.strip().count(b"\r"), done + 1, name)
            check_length(rest.decode("latin-1"), f"{name}, line {done + 1}")
        yield lines
        if not data:
            return


def _decoded(data: bytes, name: str | Path, first_line: int = 1) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + error.object.count(b"\n", 0, error.start)
        raise InputError(f"{name}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        line = first_line + text.count("\n", 0, text.index("\0"))
        raise InputError(
            f"{name}, line {line}: not UTF-8 text. It has zero bytes, as UTF-16 does. "
            "Save the file as UTF-8."
        )
    return text


def _check_line_ends(inner_returns: int, lines: int, name: str | Path) -> None:
    """A stray carriage return is white space. As many as there are lines were meant as ends."""
    if inner_returns >= max(lines, 1):
        raise InputError(
            f"{name} ends lines with a carriage return (CR) alone. Save it with LF or CRLF."
        )


def read_text(path: Path) -> str:
    try:
        with open_bytes(path) as file:
            return _decoded(file.read(), path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def exact_lines(path: Path) -> list[str]:
    return lines_of(read_text(path), path)


def lines_of(text: str, path: Path) -> list[str]:
    """Only a line feed ends a line: any other separator would shift every later image."""
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    _check_line_ends(sum(line.strip().count("\r") for line in lines), len(lines), path)
    return lines


def read_lines(path: Path) -> list[str]:
    """The file's lines, with runs of white space made single spaces."""
    return [" ".join(line.split()) for line in exact_lines(path)]


def read_aligned(paths: list[Path], *, blanks: bool = False) -> list[list[str]]:
    """Files whose lines correspond. Blank lines past the common end are dropped.

    A blank line before the end is refused unless `blanks` is set, as it is for system output.
    """
    return aligned(paths, [read_lines(path) for path in paths], blanks=blanks)


def aligned(paths: list[Path], columns: list[list[str]], *, blanks: bool) -> list[list[str]]:
    """The same, for lines that have been read."""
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
