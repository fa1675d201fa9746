"""The errors for faults that the user can put right, and helpers that word them alike.

A command prints an `InputError` as one message, without a traceback. Any other exception is taken
to be a fault of the program.
"""

import difflib
from collections.abc import Iterable
from pathlib import Path

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", "float32", "bf16")
MOST_DESCRIBED_CHARACTERS = 300


class InputError(Exception):
    """A setting or a file is wrong. The message names it and the cause."""


class MissingFeatures(InputError):
    """A trial needs real image features that the data folder lacks.

    `name` and `kind` say which set of features that is, if it is not the one that the setting
    `features` chooses. `mmt-grid`, which runs whole experiments, uses them to extract the set from
    the photos.
    """

    def __init__(self, message: str = "", name: str | None = None, kind: str | None = None) -> None:
        super().__init__(message)
        self.name = name
        self.kind = kind


class Damaged(InputError):
    """A stored file was cut short or overwritten."""


def damaged(path: Path, remedy: str = "") -> Damaged:
    """Return the error for a damaged file. `remedy` is a sentence that says what to do about it."""
    return Damaged(f"{path} is damaged. {remedy}".strip())


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a mistyped name. It suggests the nearest known one, or lists all.

    `kind` says what the name was meant to name, such as "device".
    """
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    if nearest:
        return InputError(f"Unknown {kind} '{name}'. Did you mean '{nearest[0]}'?")
    return InputError(f"Unknown {kind} '{name}'. Choose from: {', '.join(choices)}.")


def check_names(device: str, precision: str) -> tuple[str, str]:
    """Return the names of a device and a precision in lower case, and refuse unknown ones.

    This needs no torch, so a command can report a typing error before that slow import.
    """
    device = device.lower()
    precision = precision.lower()
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    return device, precision


def describe(error: BaseException) -> str:
    """Return any exception as a short message for the user, in place of its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    on_one_line = " ".join(str(error).split())
    return f"{type(error).__name__}: {on_one_line[:MOST_DESCRIBED_CHARACTERS]}"
