"""The words with which the report describes each fusion: how the image reaches the translator.

A *fusion* is the part of a model that brings in the image, and the setting `fusion` names a shipped
one or a user's file. `TrainedAccount` calls this module. A `Statement` is a clause for the
paragraph, in which `{key}` stands for a setting's value. A *group* is a phrase such as "the LSTM
{systems}", with which a sentence says which systems it is about.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from grid.report.methods.statements import Statement, Topic
from grid.report.methods.words import literal, value_text


class FusionWords(NamedTuple):
    """The two ways in which a fusion is described."""

    phrase: str  # follows "a Transformer", on the report's page
    clause: str = ""  # for the paragraph. It is a template, as in `Statement`


FUSION_WORDS = {
    "none": FusionWords("that is given no image"),
    "balanced": FusionWords(
        "that adds the image to each source word",
        "balanced fusion (Wu et al., 2021) added a projection of the image to every encoder state",
    ),
    "gated": FusionWords(
        "that adds the image to each source word through a learned gate",
        "gated fusion (Wu et al., 2021) added a projection of the image to every encoder state "
        "through a learned gate",
    ),
    "concat_mlp": FusionWords(
        "that joins the encoded source with the image in a small network",
        "following our reading of Qian et al. (2018), an MLP joined the encoded sentence with the "
        "image to give the decoder's first state",
    ),
    "doubly_attentive": FusionWords(
        "whose decoder also attends to regions of the image",
        "the doubly attentive decoder (Calixto et al., 2017) attended to regions of the image as "
        "well as to the source",
    ),
    "selective_attention": FusionWords(
        "whose source words attend to regions of the image",
        "selective attention (Li et al., 2022) let each encoder state attend to regions of the "
        "image, and mixed the result in through a learned gate",
    ),
    "imagination": FusionWords(
        "that learns to predict the image, and translates without it",
        "Imagination (Elliott and Kádár, 2017) trained the encoder also to predict the image's "
        "features, and translated without the image",
    ),
    "uvr": FusionWords(
        "that attends to training images, found by the sentence's key words",
        "UVR (Zhang et al., 2020) attended to up to {retrieved} training images, retrieved by the "
        "sentence's TF-IDF terms",
    ),
    "rmmt_static": FusionWords(
        "that attends to training images, found by a fixed retriever",
        "static RMMT (Wu et al., 2021) attended to {retrieved} training images, found by a frozen "
        "dense retriever",
    ),
    "rmmt": FusionWords(
        "that translates with each of several training images, found by a trained retriever",
        "RMMT (Wu et al., 2021) was a mixture of gated fusions over {retrieved} training images, "
        "found by a dense retriever that was trained with it",
    ),
    "rmmt_max": FusionWords(
        "that adds training images, found by a fixed retriever, through a learned gate",
        "max-pooled RMMT (Wu et al., 2021) gated in the element-wise maximum over {retrieved} "
        "training images, found by a frozen dense retriever",
    ),
    "gmnmt": FusionWords(
        "whose source words exchange messages with the objects that they name",
        "the graph-based encoder (Yin et al., 2020) let source words exchange gated messages with "
        "the detected objects that they were linked to",
    ),
    "dccn": FusionWords(
        "whose decoder gathers regions and objects of the image in capsules",
        "DCCN (Lin et al., 2020) gathered the image's regions and detected objects with a capsule "
        "network in the last decoder layer",
    ),
    "image_token": FusionWords(
        "that reads the image as one more source word",
        "the image was read as one more token of the encoder's input (Futeral et al., 2025)",
    ),
}


def fusion_words(settings: Mapping[str, Any]) -> FusionWords:
    """Return the words for a system's fusion. Of a plug-in we know only the file."""
    fusion = settings["fusion"]
    if fusion == "concat_mlp":
        return FUSION_WORDS[fusion]._replace(clause=_concat_mlp_clause(settings))
    if fusion in FUSION_WORDS:
        return FUSION_WORDS[fusion]
    file = value_text("fusion", fusion)
    return FusionWords(
        f"with the fusion in {file}", f"the fusion was the one defined in {literal(file)}"
    )


def _concat_mlp_clause(settings: Mapping[str, Any]) -> str:
    """Describe the fusion `concat_mlp`, whose workings depend on its form and on the translator.

    Only the form `first_state` on the LSTM is our reading of Qian et al., so only that cites them.
    """
    form = settings.get("mlp_form", "literal")  # the first release had no other, and no such key
    if form != "first_state":
        return (
            f"an MLP joined the image with the encoder's state at every position (mlp_form={form})"
        )
    if settings["backbone"] == "lstm":
        return FUSION_WORDS["concat_mlp"].clause
    return (
        "an MLP joined the mean of the encoder's states with the image, and the decoder attended "
        "to its output as one more source position"
    )


def fusion_group(settings: Mapping[str, Any]) -> str:
    """Return the group of all the systems with this fusion."""
    return f"the {{systems}} with the fusion {value_text('fusion', settings['fusion'])}"


def fusion_statements(settings: Mapping[str, Any]) -> list[Statement]:
    """Say how the image reached the translator, unless none did."""
    clause = fusion_words(settings).clause
    return [Statement(Topic.FUSION, clause, about=fusion_group(settings))] if clause else []
