"""Audit a user's Python file, which has a `translate` function and perhaps an `nll` function.

An *audit* tests whether a finished system uses its images, through the methods that `AuditedSystem`
describes. The file can wrap any system. Its `nll` gives the negative log-likelihood of given
translations. Whatever the file returns is checked, so that a mistake in it is named.
"""

import math
from functools import cached_property
from numbers import Real
from typing import Any

from mmt.auditing.replies import Reply
from mmt.auditing.system import AuditedSystem, Nll
from mmt.config import Component
from mmt.data.text import read_text
from mmt.errors import InputError
from mmt.plugins.blame import blamed, described
from mmt.plugins.code import run_file
from mmt.speed.hardware import Hardware
from mmt.support.files import digest

LEAST_NLL = -1e-3  # Rounding can take a certain translation's NLL just below zero.


class PythonFile(AuditedSystem):
    """The program `FILE.py` of `mmt audit FILE.py`."""

    @cached_property
    def source(self) -> str:
        """The file's text. It is read once, so that what runs is what was hashed."""
        return read_text(self.path)

    @property
    def version(self) -> str:
        """A hash of the file's text, so that an edited file does not reuse the old answers."""
        return digest(self.source)

    def start(self, hardware: Hardware) -> None:
        """Run the file, and learn from what it defines how it wants to be called."""
        self._module = run_file(self.path, self.source)
        if not callable(getattr(self._module, "translate", None)):
            raise InputError(f"{self.path} defines no function translate(sentences, images).")
        self.scores = callable(getattr(self._module, "nll", None))
        self.tokenized = bool(getattr(self._module, "TOKENIZED", False))
        self.takes_none = not getattr(self._module, "NEEDS_IMAGE", False)
        self.batch = self.options.audit_batch

    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        """Call the file's `translate`. Refuse any reply but text, or None for a failed sentence."""
        replies = self._call("translate", sources, images)
        for reply in replies:
            if not isinstance(reply, str | None):
                raise InputError(f"{self.path}: translate must give text, not {described(reply)}.")
        return replies

    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        answers = self._call("nll", sources, targets, images)
        return [self._as_nll(answer, text) for answer, text in zip(answers, targets, strict=True)]

    def _call(self, function: str, sentences: list[str], *further: list[Any]) -> list[Any]:
        """Call one of the file's functions, and check that it gave one item for each sentence."""
        try:
            returned = getattr(self._module, function)(sentences, *further)
        except Exception as error:
            # The file is described as a plug-in, so that the error points at the user's own line.
            raise blamed(error, [Component(str(self.path), object, "")]) from None

        items = returned.tolist() if hasattr(returned, "tolist") else returned
        is_list = isinstance(items, list | tuple)
        if not is_list or len(items) != len(sentences):
            length = f" of {len(items)}" if is_list else ""
            raise InputError(
                f"{self.path}: {function} must return a list with one item for each of its "
                f"{len(sentences)} sentences, but gave {described(returned)}{length}."
            )
        return list(items)

    def _as_nll(self, answer: Any, target: str) -> Nll:
        """Check what `nll` gave for one sentence, and return it as (nats, number of tokens).

        If it gave a bare number, the tokens are counted from the words of `target`.
        """
        if isinstance(answer, list | tuple) and len(answer) == 2:
            nats, tokens = answer
        else:
            nats = answer
            tokens = len(target.split()) + 1  # its words, and the end of the sentence
        if not (_is_number(nats) and _is_number(tokens)) or nats < LEAST_NLL or tokens < 1:
            raise InputError(
                f"{self.path}: nll must give each sentence's negative log-likelihood, which is "
                f"not below 0, or a pair of that and its number of tokens. It gave {answer!r:.60}."
            )
        return float(nats), int(tokens)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
