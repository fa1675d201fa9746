"""A Python file with a `translate` function and, if it can score, an `nll` function."""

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


class PythonFile(AuditedSystem):
    @cached_property
    def source(self) -> str:
        return read_text(self.path)

    @property
    def version(self) -> str:
        return digest(self.source)

    def start(self, hardware: Hardware) -> None:
        self._module = run_file(self.path, self.source)
        if not callable(getattr(self._module, "translate", None)):
            raise InputError(f"{self.path} defines no function translate(sentences, images).")
        self.scores = callable(getattr(self._module, "nll", None))
        self.tokenized = bool(getattr(self._module, "TOKENIZED", False))
        self.takes_none = not getattr(self._module, "NEEDS_IMAGE", False)
        self.batch = self.options.audit_batch

    def _call(self, name: str, *lists: list[Any]) -> list[Any]:
        try:
            given = getattr(self._module, name)(*lists)
        except Exception as error:
            raise blamed(error, [Component(str(self.path), object, "")]) from None
        found = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(found, list | tuple) or len(found) != len(lists[0]):
            length = f" of {len(found)}" if isinstance(found, list | tuple) else ""
            raise InputError(
                f"{self.path}: {name} must return a list with one item for each of its "
                f"{len(lists[0])} sentences, but gave {described(given)}{length}."
            )
        return list(found)

    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        found = self._call("translate", sources, images)
        for reply in (reply for reply in found if not isinstance(reply, str | None)):
            raise InputError(f"{self.path}: translate must give text, not {described(reply)}.")
        return found

    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        found = self._call("nll", sources, targets, images)
        return [self._checked(answer, text) for answer, text in zip(found, targets, strict=True)]

    def _checked(self, given: Any, target: str) -> Nll:
        is_pair = isinstance(given, list | tuple) and len(given) == 2
        nats, tokens = given if is_pair else (given, len(target.split()) + 1)
        is_number = all(
            isinstance(number, Real) and math.isfinite(number) for number in (nats, tokens)
        )
        if not is_number or nats < -1e-3 or tokens < 1:
            raise InputError(
                f"{self.path}: nll must give each sentence's negative log-likelihood, which is "
                f"not below 0, or a pair of that and its number of tokens. It gave {given!r:.60}."
            )
        return float(nats), int(tokens)
