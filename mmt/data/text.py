"""Reads text files that have a sentence on each line, and refuses those that would mislead.

Line n of a source file belongs to line n of its references and to image n. So whatever could shift
the lines, such as a blank one or an odd line end, is refused with the file and the cause. Files are
UTF-8, and may be gzipped.
"""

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

MAX_WORDS = 1000  # of one sentence
MAX_CHARACTERS = 10_000  # of one sentence
MAX_UNFINISHED_BYTES = 8 * MAX_CHARACTERS  # a line this long is too long in any script
READ_BYTES = 2**18


def composed(sentence: str) -> str:
    """Write each accented letter as one character (NFC), so that equal words compare as equal.

    This is not for file names, which must stay as they are.
    """
    return unicodedata.normalize("NFC", sentence)


def letters(sentence: str) -> str:
    """Return a sentence's letters and digits in lower case, which tokenising does not change."""
    unescaped = html.unescape(html.unescape(sentence))  # some corpora were escaped twice
    return re.sub(r"\W", "", composed(unescaped).lower())


def is_text(value: object) -> TypeGuard[str]:
    """Say whether a value from JSON or a table is a string that a text file could hold.

    JSON's escapes can spell a zero, or half of a character, which cannot be written out again.
    """
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


def too_long(sentence: str) -> bool:
    """Say whether a line has more words or characters than one sentence may have."""
    return len(sentence) > MAX_CHARACTERS or sentence.count(" ") >= MAX_WORDS


def check_length(sentence: str, place: str) -> None:
    """Refuse a line that is too long to be one sentence. `place` names its file and line."""
    if too_long(sentence):
        raise InputError(
            f"{place}: past the limit of {MAX_WORDS:,} words or {MAX_CHARACTERS:,} characters a "
            "sentence. Give one sentence a line."
        )


def open_bytes(path: Path) -> Any:
    """Open a file for reading bytes, and unpack it on the way if its name ends in .gz."""
    if path.suffix == ".gz":
        return gzip.open(path)
    return path.open("rb")


def read_text(path: Path) -> str:
    """Return the whole text of a file, without any byte-order mark."""
    try:
        with open_bytes(path) as file:
            return _decoded(file.read(), path)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", "") or error
        raise InputError(f"Cannot read {path}: {cause}") from None


def _decoded(data: bytes, name: str | Path, first_line: int = 1) -> str:
    """Decode UTF-8, or refuse it with the line at fault. The data starts at `first_line`."""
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


def lines_of(text: str, path: Path) -> list[str]:
    """Split a file's text into lines. Refuse one whose lines end in carriage returns alone.

    Only a line feed ends a line. `str.splitlines` also splits at characters that occur within
    sentences, which would give every later sentence the wrong image. The carriage return of a
    Windows line end stays on its line. `path` only names the file in the refusal.
    """
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    carriage_returns = sum(line.strip().count("\r") for line in lines)
    _check_line_ends(carriage_returns, len(lines), path)
    return lines


def _check_line_ends(carriage_returns: int, line_count: int, name: str | Path) -> None:
    """Refuse a file whose lines end in a carriage return alone.

    `carriage_returns` counts the carriage returns inside lines. A stray one is just white space. If
    there are as many as there are lines, they were meant to end lines.
    """
    if carriage_returns >= max(line_count, 1):
        raise InputError(
            f"{name} ends lines with a carriage return (CR) alone. Save it with LF or CRLF."
        )


def exact_lines(path: Path) -> list[str]:
    """Return a file's lines with their white space, such as tabs, as it is."""
    return lines_of(read_text(path), path)


def read_lines(path: Path) -> list[str]:
    """Return a file's lines, trimmed, and with each run of white space made a single space."""
    return [" ".join(line.split()) for line in exact_lines(path)]


def read_aligned(paths: list[Path], *, blanks: bool = False) -> list[list[str]]:
    """Read files whose lines correspond, and check them as `aligned` does."""
    columns = [read_lines(path) for path in paths]
    return aligned(paths, columns, blanks=blanks)


def aligned(paths: list[Path], columns: list[list[str]], *, blanks: bool) -> list[list[str]]:
    """Check that these files have as many lines each, and drop any blank lines past their end.

    `columns` holds the lines of each file. A blank line before the end is refused unless `blanks`
    is set, as it is for a system's output, in which a translation may be empty.
    """
    filled_counts = [_count_to_last_filled(lines) for lines in columns]
    for path, lines, filled_count in zip(paths, columns, filled_counts, strict=True):
        if not lines or (filled_count == 0 and not blanks):
            raise InputError(f"{path} is empty (0 lines).")
        if not blanks and "" in lines[:filled_count]:
            raise InputError(
                f"{path}, line {lines.index('') + 1}: the line is blank, which may shift every "
                "later sentence. Fill it, or remove it along with any line that belongs to it."
            )

    counts = filled_counts
    if blanks:  # a last blank line counts if another file has a sentence there
        counts = [min(len(lines), max(filled_counts)) for lines in columns]
    if len(set(counts)) > 1:
        listed = ", ".join(f"{path} has {count}" for path, count in zip(paths, counts, strict=True))
        raise InputError(f"Line counts differ: {listed}.")

    line_count = counts[0]
    if line_count == 0:
        raise InputError(f"{paths[0]} is empty (only blank lines).")
    return [lines[:line_count] for lines in columns]


def _count_to_last_filled(lines: list[str]) -> int:
    """Count the lines up to the last one that is not blank.

    Editors often leave blank lines at the end of a file, and those are not sentences.
    """
    count = len(lines)
    while count > 0 and not lines[count - 1]:
        count -= 1
    return count


def stream_lines(file: IO[bytes], name: str) -> Iterator[str]:
    """Yield the lines that `read_lines` would give, holding only a part of the file at a time.

    `mmt translate` reads its input like this. A line that is too long is refused.
    """
    return chain.from_iterable(arriving_lines(file, name))


def arriving_lines(file: Any, name: str) -> Iterator[list[str]]:
    """Yield, after each read from a file or a pipe, the lines that this read completed.

    A pipe is read only as far as it is filled, so that a sentence can be answered before the next
    one is typed. `name` stands for the file in messages.
    """
    line_count = 0
    carriage_returns = 0
    unfinished = b""  # the start of a line whose end has not come yet
    while True:
        data = _read_available(file, name)
        is_at_end = not data
        encoded_lines = (unfinished + data).split(b"\n")
        unfinished = encoded_lines.pop()
        if is_at_end and unfinished:  # the last line need not end in a line feed
            encoded_lines.append(unfinished)

        lines = []
        for encoded in encoded_lines:
            line_count += 1
            line = _decoded(encoded, name, line_count)
            carriage_returns += line.strip().count("\r")
            _check_line_ends(carriage_returns, line_count, name)
            sentence = " ".join(line.split())
            check_length(sentence, f"{name}, line {line_count}")
            lines.append(sentence)

        if len(unfinished) > MAX_UNFINISHED_BYTES:  # refuse it now, since its end may never come
            _check_line_ends(unfinished.strip().count(b"\r"), line_count + 1, name)
            check_length(unfinished.decode("latin-1"), f"{name}, line {line_count + 1}")
        yield lines
        if is_at_end:
            return


def _read_available(file: Any, name: str) -> bytes:
    """Read the bytes that have arrived, and wait only if there are none yet.

    A plain `read` on a pipe would wait until its whole buffer is full. The result is empty only at
    the file's end. A damaged gzip stream is refused.
    """
    read = getattr(file, "read1", file.read)
    try:
        return read(READ_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"Cannot read {name}: {error}") from None
