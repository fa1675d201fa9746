"""Each backbone's *account*, or description: what the translator was, and how it read its text.

A *backbone* is the translator itself, without the *fusion* that brings in the image.
`TrainedAccount` uses these classes to describe a system in the report's methods. A `Statement` is a
clause for the paragraph, in which `{key}` stands for a setting's value. A *group* is a phrase such
as "the LSTM {systems}", with which a sentence says which systems it is about. An *idle* key is a
setting that had no effect, which the appendix leaves out.
"""

from collections.abc import Mapping
from typing import Any

from grid.report.methods.statements import Statement, Topic
from grid.report.methods.words import literal, value_text

HUB_PREFIX = "hf:"
AS_RELEASED = "the pretrained weights were used as released, without any training"
ADAPTATIONS = {  # by the value of `adapt`
    "lora": "the pretrained attention layers were adapted with LoRA of rank {lora_rank}",
    "full": "all the pretrained weights were fine-tuned",
    "none": "the pretrained weights were frozen, and only the fusion was trained",
}


class BackboneAccount:
    """The account of a user's own backbone, of which we know only the file.

    It is also the base class of the shipped backbones' accounts, which say more.
    """

    role = "trained with a translator of our own"  # see `Account.role`

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings
        self.name = value_text("backbone", settings["backbone"])

    @property
    def phrase(self) -> str:
        """The words with which a system's phrase begins."""
        return f"the translator in {self.name}"

    @property
    def group(self) -> str:
        """The group of all the systems with this backbone."""
        return f"the {{systems}} built on {self.name}"

    def statements(self) -> list[Statement]:
        """Return what the methods' paragraph says of the translator."""
        # A plug-in may load pretrained weights or bring a tokeniser, and nothing records that.
        return [self._statement(f"the translator was the one defined in {literal(self.name)}")]

    def idle_keys(self) -> set[str]:
        """Return the settings that have no effect with this backbone."""
        return set()

    def _statement(self, clause: str) -> Statement:
        """Make a clause into a statement about the systems with this backbone.

        If it is true of only some of them, the paragraph puts words before it that say which.
        """
        return Statement(Topic.MODEL, clause, about=self.group)

    def _tokens(self) -> str:
        """Say what the tokens were, for a backbone that learns its vocabulary from the corpus."""
        if self.settings["merges"]:
            return "subwords from {merges} byte-pair merges learned jointly on both languages"
        return "whole words"


class TransformerAccount(BackboneAccount):
    """Gives the Transformer's size and its tokens."""

    role = "trained from scratch"
    phrase = "a Transformer"
    group = "the Transformer {systems}"

    def statements(self) -> list[Statement]:
        """Give the Transformer's layers, widths, heads, dropout and tokens in one clause."""
        layers = "{layers} encoder and {layers} decoder layers"
        if self.settings["layers"] == 1:
            layers = "one encoder and one decoder layer"
        is_graph = self.settings["fusion"] == "gmnmt"
        if is_graph and self.settings["graph_layers"] < self.settings["layers"]:
            layers = "{graph_layers} encoder and {layers} decoder layers"  # gmnmt drops the others
        clause = (
            f"the Transformer had {layers} of width {{width}}, with feed-forward width "
            "{feed_forward}, {heads} attention heads and dropout {dropout}, and it read "
            f"{self._tokens()}"
        )
        return [self._statement(clause)]

    def idle_keys(self) -> set[str]:
        return {"size"}  # it only gives defaults to other keys, and those are listed


class LstmAccount(BackboneAccount):
    """Gives the LSTM's form, its width and its tokens."""

    role = "trained from scratch"
    phrase = "an LSTM translator"
    group = "the LSTM {systems}"

    def statements(self) -> list[Statement]:
        clause = (
            "the LSTM translator had a bidirectional encoder and an attentive decoder with input "
            "feeding, of width {width} and with dropout {dropout}, and it read "
            f"{self._tokens()}"
        )
        return [self._statement(clause)]


class PretrainedAccount(BackboneAccount):
    """Names the pretrained model, and says which of its weights were trained, if any."""

    role = "built on a pretrained translator"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.name = self.name.removeprefix(HUB_PREFIX)

    @property
    def phrase(self) -> str:
        return f"the pretrained translator {self.name}"

    @property
    def is_untouched(self) -> bool:
        """Whether nothing at all was trained."""
        return self.settings["adapt"] == "none" and self.settings["fusion"] == "none"

    def statements(self) -> list[Statement]:
        """Name the model in one clause, and say in another how it was adapted, if at all."""
        # The clause is a template, so `literal` keeps any braces in the name from being filled in.
        translator = f"the pretrained translator was {literal(self.name)}, with its own tokeniser"
        adaptation = AS_RELEASED if self.is_untouched else ADAPTATIONS[self.settings["adapt"]]
        return [self._statement(translator), self._statement(adaptation)]

    def idle_keys(self) -> set[str]:
        """Return `merges`, since the model has its own tokeniser, and other unused keys."""
        idle = {"merges"}
        if self.settings["adapt"] != "lora":
            idle.add("lora_rank")
        if self.is_untouched:
            idle.add("dropout")
        return idle


def backbone_account(settings: Mapping[str, Any]) -> BackboneAccount:
    """Return the account of the backbone that a system's settings name."""
    backbone = settings["backbone"]
    if backbone.startswith(HUB_PREFIX):
        return PretrainedAccount(settings)
    shipped = {"transformer": TransformerAccount, "lstm": LstmAccount}
    return shipped.get(backbone, BackboneAccount)(settings)
