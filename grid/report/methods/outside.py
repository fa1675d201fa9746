"""The account of a system that a user's own trainer made.

We know what the trainer was given and what it wrote. We know nothing of its model, its optimiser or
its search, so the paragraph names the trainer and leaves those to its author.
"""

from collections.abc import Mapping
from typing import Any

from grid.report.methods import images
from grid.report.methods.account import Account, seeds_statement
from grid.report.methods.corpus import mask_statements
from grid.report.methods.statements import TRAINED, Statement, Topic
from grid.report.methods.words import literal, value_text


class OutsideTrainerAccount(Account):
    """Names the trainer, and describes the images, controls and seeds that we gave it."""

    role = "trained by an external training program"

    @classmethod
    def is_for(cls, settings: Mapping[str, Any]) -> bool:
        return "trainer" in settings

    @property
    def _trainer(self) -> str:
        return value_text("trainer", self.settings["trainer"])

    @property
    def _group(self) -> str:
        return f"the {{systems}} of {self._trainer}"

    @property
    def phrase(self) -> str:
        given = images.given_phrase(self.system) or ", given no image"
        return f"the model that {self._trainer} trains{given}"

    def groups(self) -> list[str]:
        return [TRAINED, self._group, *images.image_groups(self.system)]

    def statements(self) -> list[Statement]:
        clause = (
            f"the program {literal(self._trainer)} trained each of its models and produced their "
            "translations, without the references of the corpus's test sets"
        )
        return [
            *mask_statements(self.settings["mask"], trains=True),
            Statement(Topic.MODEL, clause, about=self._group),
            *images.image_statements(self.system),
            *images.wrong_image_statements(self.system, images.MODELS),
            seeds_statement(self.system),
        ]

    def outcomes(self) -> dict[str, str]:
        return {"seeds": self.seeds}

    def idle_keys(self) -> set[str]:
        idle = {"fusion"}  # it only says whether there are images, which `features` does too
        if "features" not in self.settings:
            idle.add("trainer_regions")
        return idle
