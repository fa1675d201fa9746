"""Faults that the user can put right. Commands print them without a traceback."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class InputError(Exception):
    """A setting or a file is wrong. The message names it and the cause."""


class MissingFeatures(InputError):
    """A trial needs real image features that the data folder lacks."""

    def __init__(self, message: str = "", name: str | None = None, kind: str | None = None) -> None:
        """`name` and `kind` say which set, if it is not the one that `features` chooses."""
        super().__init__(message)
        self.name, self.kind = name, kind


class Damaged(InputError):
    """A stored file was cut short or overwritten."""


def damaged(path: Path, remedy: str = "") -> Damaged:
    return Damaged(f"{path} is damaged. {remedy}".strip())


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {kind} '{name}'. {hint}")


def check_names(device: str, precision: str) -> tuple[str, str]:
    """A device and a precision in lower case. Checking them needs no torch."""
    device, precision = device.lower(), precision.lower()
    if device not in ("auto", "cpu", "cuda"):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    if precision not in ("auto", "float32", "bf16"):
        raise unknown("precision", precision, ["auto", "float32", "bf16"])
    return device, precision


def describe(error: BaseException) -> str:
    """One line for a summary."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
