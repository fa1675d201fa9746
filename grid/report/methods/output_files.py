"""The account of a system whose outputs its user made elsewhere, and gave to `mmt audit` as files.

All that we know is the flag that each file came under. So the paragraph says what was supplied, and
not how it was trained, which images it had, or whether its runs differ only in their seeds.
"""

from collections.abc import Mapping
from typing import Any

from grid.report.methods.account import Account
from grid.report.methods.statements import Statement, Systems, Topic
from grid.report.methods.words import span
from mmt.support.console import listed

PHRASES = {  # by the value of `outputs`
    "right": "the multimodal model",
    "text-only": "the text-only baseline",
    "noise": "the control that was retrained on noise",
    "shuffled": "the control that was retrained on shuffled images",
}


class OutputFilesAccount(Account):
    """Says which system's outputs these are, and how many runs of it were supplied."""

    role = "supplied as files of outputs"

    @classmethod
    def is_for(cls, settings: Mapping[str, Any]) -> bool:
        return "outputs" in settings

    @property
    def phrase(self) -> str:
        return f"{PHRASES[self.settings['outputs']]}, whose outputs were supplied as files"

    def groups(self) -> list[str]:
        return [PHRASES[self.settings["outputs"]]]

    def statements(self) -> list[Statement]:
        statements = [Statement(Topic.MODEL, _supplied_clause)]
        scores = self.system.results[0]["scores"]["test"]
        if any(figure.startswith("wrong_image") for figure in scores):
            clause = "outputs were also supplied for each sentence given another sentence's image"
            statements.append(Statement(Topic.WRONG_IMAGES, clause))
        return statements

    def idle_keys(self) -> set[str]:
        languages = self.settings["pair"].split("-")
        return {"outputs"} if all(languages) else {"outputs", "pair"}

    def outcomes(self) -> dict[str, str]:
        return {"runs": str(len(self.system.done))}


def _supplied_clause(systems: Systems) -> str:
    supplied = []
    for system in systems:
        runs = span([len(system.done)], "run")
        supplied.append(f"{PHRASES[system.settings['outputs']]} ({runs})")
    return f"we scored the outputs of {listed(supplied)}"
