"""The account of an audited system: one that was not trained here, and is only given images.

An *account* (see `account.py`) is what one system tells the report's methods section about itself.
The system may be a saved model of ours, a user's program, a model from the Hugging Face hub or a
chat server. `mmt audit` has it translate with right, wrong, blank and noise images. A `Statement`
is a clause for the paragraph, in which `{key}` stands for a setting's value. A *group* is a phrase
such as "the LSTM {systems}", with which a sentence says which systems it is about.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from grid.report.methods.account import Account
from grid.report.methods.corpus import mask_statements
from grid.report.methods.images import count_shuffles, figures_by_split
from grid.report.methods.statements import Statement, Topic
from grid.report.methods.words import literal, quoted
from mmt.auditing.options import Audit, HubModel, OwnModel, Program, Server
from mmt.support.console import counted, listed

AUDITED = "the audited {systems}"
NOUNS: dict[type[Audit], str] = {
    OwnModel: "the saved model",
    Program: "the program",
    HubModel: "the vision-language model",
    Server: "the served chat model",
}
# What stood for a blank image and for noise, by what the system was given.
STAND_INS = {
    "photos": ("a plain grey image", "an image of random pixels"),
    "features": ("the mean of the images' features", "noise of the features' own scale"),
    None: ("a blank image", "a noise image"),  # an earlier release did not record which
}
# These say how the calls are made, and change no answer.
CALLING_KEYS = {
    "audit_batch",
    "audit_photos",
    "call_seconds",
    "calls_a_minute",
    "parallel_calls",
    "trust_code",
}


class AuditAccount(Account):
    """Names the system, and lists the kinds of image that it was given."""

    role = "audited as supplied"

    @classmethod
    def is_for(cls, settings: Mapping[str, Any]) -> bool:
        return "audit" in settings

    @cached_property
    def _kind(self) -> type[Audit]:
        """The class of the audit's options, which says what kind of system this is.

        It is told from the names of the settings, since the system's files may be gone by now.
        """
        if "served_model" in self.settings:
            return Server
        if "audit_prompt" in self.settings:
            return HubModel
        return Program if self.settings["audit"].endswith(".py") else OwnModel

    @cached_property
    def _name(self) -> str:
        """Its kind and its name, such as "the program mine.py"."""
        named = self.settings["audit"].removeprefix("hf:")
        if self._kind is HubModel and not named.startswith("/"):
            return f"{NOUNS[HubModel]} {named}"  # with its owner on the hub, which a label lacks
        label = self._kind.model_construct(**self.settings).label
        return f"{NOUNS[self._kind]} {label}"

    @property
    def phrase(self) -> str:
        return f"{self._name}, taken as it comes"

    def groups(self) -> list[str]:
        return [AUDITED, self._name]

    def statements(self) -> list[Statement]:
        """Name the system, and describe its prompt, any limit on sentences, and its images."""
        statements = mask_statements(self.settings["mask"], trains=False)
        statements.append(Statement(Topic.MODEL, f"we audited {literal(self._name)}", self._name))
        if "audit_prompt" in self.settings:
            statements.append(Statement(Topic.DECODING, self._prompt_clause()))
        if self._is_limited:
            limit = "only the first {audit_limit} sentences of each set were used"
            statements.append(Statement(Topic.DECODING, limit))
        statements.append(Statement(Topic.WRONG_IMAGES, self._images_clause()))
        if any(figures.nll is not None for figures in figures_by_split(self.system).values()):
            likelihood = "the likelihood of the references was measured in each condition too"
            statements.append(Statement(Topic.WRONG_IMAGES, likelihood))
        return statements

    def _prompt_clause(self) -> str:
        """Quote the prompt of a chat or vision-language model, and give the limit on a reply."""
        prompt = literal(quoted(self.settings["audit_prompt"]))
        clause = f"the prompt was {prompt}, and a reply had at most {{reply_tokens}} tokens"
        # A server is asked for temperature 0, but may refuse that, and nothing records it.
        return f"{clause}, found by greedy search" if self._kind is HubModel else clause

    @property
    def _is_limited(self) -> bool:
        """Whether `audit_limit` cut any set short."""
        sizes = self.system.experiment.sizes[self.settings["pair"]]
        audited = figures_by_split(self.system)
        is_cut = any(len(figures) < sizes[split] for split, figures in audited.items())
        return is_cut and bool(self.settings.get("audit_limit"))

    def _images_clause(self) -> str:
        """List every kind of image that the system's stored figures show it to have been given."""
        figures = next(iter(figures_by_split(self.system).values()))
        blank, noise = STAND_INS[self._given()]
        shuffles = counted(count_shuffles(self.system), "random shuffle")
        conditions = ["with its own image", f"with another sentence's image ({shuffles})"]
        if figures.blank_bleu is not None:
            conditions.append(f"with {blank}")
        if figures.noise_bleu is not None:
            conditions.append(f"with {noise}")
        if figures.none_bleu is not None:
            conditions.append("with no image")
        return f"each sentence was translated {listed(conditions)}"

    def _given(self) -> str | None:
        """Return "photos" or "features", or None if the trial did not record which it was given."""
        if self._kind is not OwnModel:  # only a model of ours can read features
            return "photos"
        return self.system.origins[0].given

    def idle_keys(self) -> set[str]:
        """Return the settings that had no effect, and the one with a server's address."""
        idle = set(CALLING_KEYS)
        if not self._is_limited:
            idle.add("audit_limit")
        if not self.settings.get("audit_as_is"):
            idle.add("audit_as_is")
        if self._kind is Server:
            idle.add("audit")  # its address, which a paper should not print. The model is named
        return idle

    @property
    def _runs_here(self) -> bool:
        """Whether we ran the model. A program or a server computes wherever it likes."""
        return self._kind in (OwnModel, HubModel)

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages whose versions the appendix gives, with torch only if we ran the model."""
        return (*super().packages, "torch") if self._runs_here else super().packages

    def environment(self) -> dict[str, list[str]]:
        """Name the hardware, but only if we ran the model and so know it."""
        return {"Hardware": self.system.trained_with("device")} if self._runs_here else {}
