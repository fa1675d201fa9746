"""One of our own models, on any corpus."""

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
from mmt.data.corpus import Split
from mmt.data.tokenizing import looks_raw
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.files import digest, file_digest
from mmt.translation.likelihood import likelihoods
from mmt.translation.model_folder import Description
from mmt.translation.photo_features import PhotoFeatures
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank
from mmt.vision.extraction import may_be_same_weights
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.sources import FeatureSource

UNSEEN = Picture("unseen", lambda: None)


def model_folder(path: Path) -> Path:
    folder = path / "model" if (path / "model").is_dir() else path
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{path} is no trial's or model's folder. The other systems are written as hf:NAME, "
            "FILE.py and http://HOST:PORT/v1."
        )
    return folder


def pair_of(path: Path) -> str:
    return Description.read(model_folder(path)).config["pair"]


class SavedModel(AuditedSystem):
    batch, tokenized, scores = 512, True, True
    is_pinned = only_translates = True

    @property
    def version(self) -> str:
        files = (path for path in sorted(model_folder(self.path).rglob("*")) if path.is_file())
        return digest([file_digest(path) for path in files if "__pycache__" not in path.parts])

    @cached_property
    def translator(self) -> Translator:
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
        if hardware.device != self.translator.device:
            self.translator = Translator.load(self.path, hardware.device, self.options.trust_code)
        self.takes_none = not self.translator.needs_images
        self.parameters = sum(parameter.numel() for parameter in self.translator.model.parameters())

    def reads_corpus_text(self, split: Split) -> bool:
        if self.translator.codec.is_raw:
            return False
        return self.translator.cased == split.references.raw and not looks_raw(split.source)

    def prepared(self, sentence: str, side: int) -> str:
        return self.translator.prepared(sentence, side, raw=True)

    def trained_config(self) -> Config | None:
        return self.translator.config if self.translator.needs_images else None

    def takes_features_of(self, origin: dict[str, str] | None) -> bool:
        return may_be_same_weights(self.translator.origin, origin)

    def conditions(
        self, split: Split, photo_source: PhotoSource, features: FeatureSource | None
    ) -> ImageConditions:
        if not self.translator.needs_images:
            return ImageConditions([UNSEEN] * len(split), split.image_names, UNSEEN, UNSEEN, "none")
        if features and features.covers(split.name):
            bank = features.banks([split.name])[split.name]
            self.translator.checked_images(bank, len(split))
            if seen := SeenFeatures.read(model_folder(self.path)):
                seen.check_network(bank, features.files[split.name].path)
            names = features.corpus[split.name].local_image_ids
            content = features.fingerprint(split.name)
            return feature_conditions(bank, names, content, self.options.audit_seed)
        if not self.translator.origin:
            raise InputError(
                f"The corpus has no features of {split.name} for this model, which does not know "
                "the network that its own came from. Make them with `mmt features`."
            )
        photos = super().conditions(split, photo_source, None)
        blank, noise, *own = map(self._extracted, [photos.blank, photos.noise, *photos.own])
        return ImageConditions(own, photos.names, blank, noise, "photos")

    @cached_property
    def _extractor(self) -> PhotoFeatures:
        return PhotoFeatures(self.translator)

    def _extracted(self, photo: Picture) -> Picture:
        return replace(photo, load=lambda: self._extractor([photo.load()])[0])

    def _bank(self, images: list[Any]) -> Bank | None:
        return Bank.of(np.stack(images)) if self.translator.needs_images else None

    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        return [*self.translator.translate(sources, self._bank(images))]

    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        found = likelihoods(self.translator, sources, targets, self._bank(images))
        return list(zip(found.nll.tolist(), found.tokens.tolist(), strict=True))
