"""The account of a system that our own trainer made, or of a pretrained one taken as released.

An *account* (see `account.py`) is what one system tells the report's methods section about itself.
This one joins what is said of the system's *backbone* (the translator), its *fusion* (the part that
brings in the image), its images and its stages of training. A `Statement` is a clause for the
paragraph, in which `{key}` stands for a setting's value. A *group* is a phrase such as "the LSTM
{systems}", with which a sentence says which systems it is about.
"""

from collections.abc import Mapping
from typing import Any

from grid.analysis.experiment import SeedGroup
from grid.report.methods import images, stages
from grid.report.methods.account import Account, seeds_statement
from grid.report.methods.backbones import backbone_account
from grid.report.methods.corpus import mask_statements
from grid.report.methods.fusions import fusion_group, fusion_statements, fusion_words
from grid.report.methods.statements import TRAINED, Statement, Topic
from grid.report.methods.words import span, value_text
from mmt.config import Training

UNTRAINED = "the unadapted {systems}"
FEATURE_NORMS = {
    "l2": "each feature vector was scaled to unit length",
    "standardize": "each feature was standardised by its mean and deviation in training",
}


class TrainedAccount(Account):
    """Describes the model, its images, its training and its search."""

    def __init__(self, group: SeedGroup) -> None:
        super().__init__(group)
        self.backbone = backbone_account(self.settings)
        self.trains = group.traits.trains

    @classmethod
    def is_for(cls, settings: Mapping[str, Any]) -> bool:
        return "backbone" in settings

    @property
    def phrase(self) -> str:
        """A noun phrase for the page, with the backbone, fusion, images and objective."""
        if not self.trains:
            return f"{self.backbone.phrase}, as it was released"
        fusion = fusion_words(self.settings).phrase
        what_it_is_given = images.given_phrase(self.system)
        return f"{self.backbone.phrase} {fusion}{what_it_is_given}{self._objective_phrase()}"

    def _objective_phrase(self) -> str:
        """Return the end of the phrase, which names any objective other than plain likelihood."""
        objective = value_text("objective", self.settings["objective"])
        shipped = {"mle": "", "a2c": ", and trained further by reinforcement (A2C)"}
        return shipped.get(objective, f", and trained with the objective in {objective}")

    @property
    def role(self) -> str:
        return self.backbone.role

    def groups(self) -> list[str]:
        """List the system's groups: by training, backbone, images, objective and fusion."""
        if not self.trains:
            return [self.backbone.group, UNTRAINED]
        groups = [TRAINED, self.backbone.group, *images.image_groups(self.system)]
        groups.append(stages.objective_group(self.system))
        if self.settings["fusion"] != "none":
            groups.append(fusion_group(self.settings))
        return groups

    def statements(self) -> list[Statement]:
        """Describe the system. Of one that was not trained, say nothing that implies training."""
        statements = mask_statements(self.settings["mask"], self.trains)
        statements += self.backbone.statements()
        if self.trains:
            statements += fusion_statements(self.settings)
            statements += images.image_statements(self.system)
            statements += stages.training_statements(self.system)
            statements += images.wrong_image_statements(self.system, images.WITH_A_FUSION)
            statements.append(seeds_statement(self.system))
        if scaling := FEATURE_NORMS.get(self.settings.get("feature_norm", "none")):
            statements.append(Statement(Topic.IMAGES, scaling, about=images.WITH_A_FUSION))
        return [*statements, Statement(Topic.DECODING, self._decoding_clause())]

    def _decoding_clause(self) -> str:
        """Say how translations were searched for. Greedy search has no width to give."""
        if self._is_greedy:
            return "translations came from greedy search"
        return (
            "translations came from beam search of width {beam} with length penalty "
            "{length_penalty}"
        )

    @property
    def _is_greedy(self) -> bool:
        return self.settings["beam"] == 1

    def idle_keys(self) -> set[str]:
        """Return the settings that had no effect on these runs, which the appendix leaves out."""
        idle = self.backbone.idle_keys()
        if self.trains:
            idle |= stages.idle_training_keys(self.system)
        else:
            idle |= {"objective", *Training.model_fields}
        # A mixture over retrieved images searches with each, and then chooses by length too.
        is_a_mixture = "retrieved" in self.settings
        if self._is_greedy and not is_a_mixture:
            idle.add("length_penalty")
        return idle

    def outcomes(self) -> dict[str, str]:
        """Give the appendix a trained system's seeds, parameters and length of training."""
        if not self.trains:
            return {}
        parameters = span(result["parameters"] for result in self.system.results)
        return {
            "seeds": self.seeds,
            "trained parameters": parameters,
            "training": stages.stage_lengths(self.system),
        }

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages whose versions the appendix gives, with subword-nmt only if it was used."""
        learned_subwords = self.settings["merges"] and "merges" not in self.backbone.idle_keys()
        of_training = ("torch", "subword-nmt") if learned_subwords else ("torch",)
        return super().packages + of_training

    def environment(self) -> dict[str, list[str]]:
        return {
            "Hardware": self.system.trained_with("device"),
            "Precision": self.system.trained_with("precision"),
        }
