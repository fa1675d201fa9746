"""Audit a model that was trained here, on any corpus.

Such a model reads features, and no photos. It is given the corpus's stored features if those came
from the network that it was trained with, and otherwise features that are extracted as it goes.

An *audit* tests whether a finished system uses its images. It calls the methods that
`AuditedSystem` describes. A *trial* is the run that trained the model, a `Picture` is an image that
loads on demand, and a *bank* holds rows of features.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmt.auditing.conditions import ImageConditions, Picture, feature_conditions
from mmt.auditing.replies import Reply
from mmt.auditing.system import AuditedSystem, Nll
from mmt.config import Config
from mmt.data.split import Split
from mmt.data.tokenizing import looks_raw
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.files import digest, file_digest
from mmt.translation.likelihood import likelihoods
from mmt.translation.model_folder import ModelDescription
from mmt.translation.photo_features import PhotoFeatures
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank
from mmt.vision.extraction import may_be_same_weights
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.sources import FeatureSource

# A text-only model gets this for every image, so that each sentence is only one call.
UNSEEN = Picture("unseen", lambda: None)


def model_folder(path: Path) -> Path:
    """Return the model's folder, from its own path or its trial's. Refuse any other path."""
    folder = path / "model" if (path / "model").is_dir() else path
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{path} is no trial's or model's folder. The other systems are written as hf:NAME, "
            "FILE.py and http://HOST:PORT/v1."
        )
    return folder


def pair_of(path: Path) -> str:
    """Return a saved model's language pair without loading it, as `mmt audit`'s default pair."""
    return ModelDescription.read(model_folder(path)).config["pair"]


class SavedModel(AuditedSystem):
    """The model in the folder that `mmt audit FOLDER` names."""

    batch = 512
    tokenized = True
    scores = True
    is_pinned = True
    only_translates = True

    @property
    def version(self) -> str:
        """A hash of every file of the model, with any plug-in's code."""
        hashes = []
        for path in sorted(model_folder(self.path).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                hashes.append(file_digest(path))
        return digest(hashes)

    @cached_property
    def translator(self) -> Translator:
        """The model, on the CPU until `start` moves it. One that cannot be audited is refused."""
        translator = Translator.load(
            model_folder(self.path), torch.device("cpu"), self.options.trust_code
        )
        if (pair := translator.config.system.pair) != self.config.system.pair:
            raise InputError(f"{self.path} translates {pair}, not {self.config.system.pair}.")
        if translator.needs_objects:
            raise InputError(
                f"{self.path} reads detected objects, which an audit cannot hand it. Its own trial "
                "has audited it on the corpus that it was trained on."
            )
        return translator

    def start(self, hardware: Hardware) -> None:
        """Load the model onto the audit's device, and note whether it can do without images."""
        if hardware.device != self.translator.device:
            self.translator = Translator.load(self.path, hardware.device, self.options.trust_code)
        self.takes_none = not self.translator.needs_images
        self.parameters = sum(parameter.numel() for parameter in self.translator.model.parameters())

    def reads_corpus_text(self, split: Split) -> bool:
        """Say whether the corpus is tokenised and cased as the model's training text was."""
        if self.translator.codec.is_raw:
            return False
        has_same_case = self.translator.cased == split.references.raw
        return has_same_case and not looks_raw(split.source)

    def prepared(self, sentence: str, side: int) -> str:
        """Tokenise and case raw text as the model's training text was."""
        return self.translator.prepared(sentence, side, raw=True)

    def trained_config(self) -> Config | None:
        """Return the config that the model was trained with, or None if it reads no images."""
        return self.translator.config if self.translator.needs_images else None

    def takes_features_of(self, origin: dict[str, str] | None) -> bool:
        return may_be_same_weights(self.translator.origin, origin)

    def conditions(
        self, split: Split, photo_source: PhotoSource, features: FeatureSource | None
    ) -> ImageConditions:
        """Return the features to give the model: the corpus's stored ones, or else its photos'.

        A model that reads no image gets one placeholder for all. Without stored features, a model
        that does not record its vision network is refused.
        """
        if not self.translator.needs_images:
            unseen = [UNSEEN] * len(split)
            return ImageConditions(unseen, split.image_names, UNSEEN, UNSEEN, image_form=None)
        if features and features.covers(split.name):
            return self._stored_conditions(split, features)
        if not self.translator.origin:
            raise InputError(
                f"The corpus has no features of {split.name} for this model, which does not know "
                "the network that its own came from. Make them with `mmt features`."
            )
        photos = super().conditions(split, photo_source, None)
        return replace(
            photos,
            own=[self._as_features(photo) for photo in photos.own],
            blank=self._as_features(photos.blank),
            noise=self._as_features(photos.noise),
        )

    def _stored_conditions(self, split: Split, features: FeatureSource) -> ImageConditions:
        """Return a split's stored features. Refuse those of another shape or another network."""
        bank = features.banks([split.name])[split.name]
        self.translator.checked_images(bank, len(split))
        if seen := SeenFeatures.read(model_folder(self.path)):
            seen.check_network(bank, features.files[split.name].path)
        names = features.corpus[split.name].local_image_ids
        content = features.fingerprint(split.name)
        return feature_conditions(bank, names, content, self.options.audit_seed)

    @cached_property
    def _extractor(self) -> PhotoFeatures:
        """The model's vision network, which is loaded only once a photo needs it."""
        return PhotoFeatures(self.translator)

    def _as_features(self, photo: Picture) -> Picture:
        """Return a picture that loads a photo's features, in place of the photo itself."""

        def extract() -> np.ndarray:
            return self._extractor([photo.load()])[0]

        return replace(photo, load=extract)

    def _bank(self, images: list[Any]) -> Bank | None:
        """Stack a batch's rows of features, if the model reads any."""
        return Bank.of(np.stack(images)) if self.translator.needs_images else None

    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        return [*self.translator.translate(sources, self._bank(images))]

    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        scored = likelihoods(self.translator, sources, targets, self._bank(images))
        return list(zip(scored.nll.tolist(), scored.tokens.tolist(), strict=True))
