"""The account of a system that a user's own trainer made.

We know what the trainer was given and what it wrote. We know nothing of its model, its optimiser or
its search, so the paragraph names the trainer and leaves those to its author.

An *account* (see `account.py`) is what one system tells the report's methods section about itself.
A `Statement` is a clause for the paragraph, in which `{key}` stands for a setting's value. A
*group* is a phrase such as "the LSTM {systems}", with which a sentence says which systems it is
about. A *control* is the same model trained on noise or on shuffled images.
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
        """The name of the trainer's file, without its folder."""
        return value_text("trainer", self.settings["trainer"])

    @property
    def _group(self) -> str:
        """The group of all the systems that this trainer made."""
        return f"the {{systems}} of {self._trainer}"

    @property
    def phrase(self) -> str:
        """A noun phrase for the page, with the trainer and the images that it was given."""
        what_it_is_given = images.given_phrase(self.system) or ", given no image"
        return f"the model that {self._trainer} trains{what_it_is_given}"

    def groups(self) -> list[str]:
        """List the system's groups: the trained ones, its trainer's, and those of its images."""
        return [TRAINED, self._group, *images.image_groups(self.system)]

    def statements(self) -> list[Statement]:
        """Describe what we gave the trainer: any hidden words, the images and the seeds."""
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
        """Return the settings that the appendix leaves out, since they tell the reader nothing."""
        idle = {"fusion"}  # it only says whether there are images, which `features` does too
        if "features" not in self.settings:
            idle.add("trainer_regions")
        return idle
