"""A contrastive set that a space names, and our own models' hits on it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmt.config import Config
from mmt.data.names import image_name
from mmt.data.text import read_aligned
from mmt.errors import InputError
from mmt.fusions import fusion_of
from mmt.fusions.base import objects_of
from mmt.store.folders import Store, TrialFolder
from mmt.support.files import file_digest
from mmt.translation.contrastive import Contrasts, read_contrasts
from mmt.translation.images import open_images
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import parse_features
from mmt.vision.stored import from_npy


class ContrastiveSet:
    def __init__(self, data: str, images: str | None, weights: str | None) -> None:
        """`data` is a folder like CoMMuTE's, or that of one of its pairs."""
        self.root, self.images, self.weights = Path(data), images, weights
        self.sentences: Callable[[str], Contrasts] = cache(
            lambda pair: read_contrasts(self.folder(pair), pair)
        )
        self._extracted: dict[Any, Bank] = {}

    def folder(self, pair: str) -> Path:
        return self.root / pair if (self.root / pair).is_dir() else self.root

    def images_for(self, config: Config, data: DataFolder) -> Path | None:
        """A file of features, or else the folder of photos. None if the model needs neither."""
        fusion, pair = fusion_of(config).kind, config.system.pair
        if config.images is None or fusion.own_image != "always":
            return None
        control, name = parse_features(config.images.features)
        if control == "noise":
            return None
        prefix = "" if name == "resnet" else f"{name}-"
        file = self.folder(pair) / f"{prefix}{fusion.reads}.npy"
        photos, waits = Path(self.images or self.root / "images"), data.missing_features(config)
        if file.is_file() and not self.images:
            source, found = data.features(config), from_npy(file).shape
            shape = len(self.sentences(pair).source), *(source.shape if source else ())
            if found != shape and not waits:
                raise InputError(
                    f"{file} has shape {found}, but {config.system.fusion} needs {shape}."
                )
            return file
        if not photos.is_dir():
            raise InputError(f"The contrastive set needs its photos in {photos}, or {file}.")
        if not (self.weights or recorded_origin(data.root, name) or waits):
            raise InputError(
                f"The '{name}' features did not come from `mmt features`, so `contrastive` needs "
                "their `weights` (IMAGENET1K_V1 for Multi30k's own)."
            )
        return photos

    def hits_of_model(
        self, config: Config, data: DataFolder, store: Store, trial: TrialFolder
    ) -> np.ndarray:
        pair, place = config.system.pair, self.images_for(config, data)
        order = self.folder(pair) / "img.order"
        files = [trial.model / "weights.safetensors", *_image_files(place, order)]
        key = [trial.id, self.sentences(pair), self.weights, list(map(file_digest, files))]

        def compute() -> np.ndarray:
            translator = Translator.load(trial.model, torch.device("cpu"), config=config)
            return self.sentences(pair).hits(translator, self._bank(translator, place, order))

        return store.cached(key, compute)

    def _bank(self, translator: Translator, place: Path | None, order: Path) -> Bank | None:
        if place is None:
            return None
        if place.is_file():
            objects = place.with_name(f"{objects_of(translator.config.fusion)}-objects.npy")
            return open_images(
                translator, place, objects=objects if translator.needs_objects else None
            )
        key = order, str(translator.origin), translator.feature_shape, str(translator.detector)
        if key not in self._extracted:  # once for all the trials that read such features
            bank = open_images(translator, photos=place, image_list=order, weights=self.weights)
            assert bank is not None
            self._extracted[key] = bank.loaded()
        return self._extracted[key]


def _image_files(place: Path | None, order: Path) -> list[Path]:
    if place is None or place.is_file():
        return [place] if place else []
    return [order, *(place / image_name(line) for line in read_aligned([order])[0])]
