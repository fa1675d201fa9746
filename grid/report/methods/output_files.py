"""The account of a system whose outputs its user made elsewhere, and gave to `mmt audit` as files.

All that we know is the flag that each file came under. So the paragraph says what was supplied, and
not how it was trained, which images it had, or whether its runs differ only in their seeds.

An *account* (see `account.py`) is what one system tells the report's methods section about itself.
A `Statement` is a clause for the paragraph, in which `{key}` stands for a setting's value. A
*group* is a phrase such as "the LSTM {systems}", with which a sentence says which systems it is
about.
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
        """Recognise these systems by the setting `outputs`, which says what role the files have."""
        return "outputs" in settings

    @property
    def phrase(self) -> str:
        return f"{PHRASES[self.settings['outputs']]}, whose outputs were supplied as files"

    def groups(self) -> list[str]:
        """Return a group of this system alone, so that a sentence can name it by its role."""
        return [PHRASES[self.settings["outputs"]]]

    def statements(self) -> list[Statement]:
        """Say which outputs were scored, and whether any were made with wrong images."""
        statements = [Statement(Topic.MODEL, _supplied_clause)]
        scores = self.system.results[0]["scores"]["test"]
        if any(figure.startswith("wrong_image") for figure in scores):
            clause = "outputs were also supplied for each sentence given another sentence's image"
            statements.append(Statement(Topic.WRONG_IMAGES, clause))
        return statements

    def idle_keys(self) -> set[str]:
        """Leave out of the appendix the flag of the files, and the pair if it was not given."""
        languages = self.settings["pair"].split("-")
        return {"outputs"} if all(languages) else {"outputs", "pair"}

    def outcomes(self) -> dict[str, str]:
        """Give the appendix the number of runs, since their seeds are unknown."""
        return {"runs": str(len(self.system.done_cells))}


def _supplied_clause(systems: Systems) -> str:
    """List in one clause all the systems whose outputs were supplied, each with its runs."""
    supplied = []
    for group in systems:
        runs = span([len(group.done_cells)], "run")
        supplied.append(f"{PHRASES[group.settings['outputs']]} ({runs})")
    return f"we scored the outputs of {listed(supplied)}"
