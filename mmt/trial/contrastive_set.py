"""Reads the contrastive set that `mmt contrast`, or an experiment's `contrastive:`, names.

Such a set has ambiguous sentences, each with an image, a translation that fits the image and one
that does not. It is read like any other corpus, so the layouts of CoMMuTE and DejaVu, two published
sets, both serve. This module finds the set's text and images, and scores on it the model of a
finished training run, or *trial*. A line's *hit* is 1 if the model prefers the translation that
fits, 0 if it does not, and ½ for a tie. A *pair* is two languages, and a *bank* holds image
features.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmt.config import Config
from mmt.data.corpus import Corpus
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.fusions import fusion_of
from mmt.fusions.base import objects_of
from mmt.store.folders import Store, TrialFolder
from mmt.support.files import file_digest
from mmt.translation.contrastive import Contrasts, contrasts_of, is_contrastive
from mmt.translation.images import images_of_photos, open_images
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank
from mmt.vision.extraction import recorded_origin
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.sources import parse_features
from mmt.vision.stored import from_npy


class ContrastiveSet:
    """A contrastive set on disk, in any of the language pairs that it has."""

    def __init__(self, data: str, images: str | None, weights: str | None) -> None:
        """`data` is the set's folder, which may hold a folder for each pair, as CoMMuTE's does.

        `images` names its photos if they lie elsewhere. `weights` names the network that turns
        them into features, for a model that does not know its own.
        """
        self.root = Path(data)
        self.images = images
        self.weights = weights
        self._data_folders: dict[str, DataFolder] = {}
        self._extracted: dict[tuple[Any, ...], Bank] = {}

    def folder(self, pair: str) -> Path:
        """Return the folder that holds this pair's text."""
        if (self.root / pair).is_dir():
            return self.root / pair
        return self.root

    def _data_folder(self, pair: str) -> DataFolder:
        if pair not in self._data_folders:
            self._data_folders[pair] = DataFolder(self.folder(pair))
        return self._data_folders[pair]

    def split(self, pair: str) -> Split:
        """Return the one split of this pair's folder that is contrastive.

        The other methods take their sentences and image names from it. A folder that has no such
        split, or several, is refused.
        """
        splits = self._data_folder(pair).splits(pair).values()
        contrastive = [split for split in splits if is_contrastive(split)]
        if not contrastive:
            raise InputError(
                f"{self.folder(pair)} holds no contrastive set. Such a set has a file of incorrect "
                "translations, as CoMMuTE does, or has each source twice running with two "
                "images, as DejaVu does."
            )
        if len(contrastive) > 1:
            names = ", ".join(split.name for split in contrastive)
            raise InputError(
                f"{self.folder(pair)} holds several contrastive sets ({names}), and only one can "
                "be scored. Give it a folder of its own."
            )
        return contrastive[0]

    def sentences(self, pair: str) -> Contrasts:
        """Return each line's source, with its correct and its incorrect translation."""
        return contrasts_of(self.split(pair))

    def image_list(self, pair: str) -> Path | None:
        """Return the file that names each line's image, if the set has such a file."""
        corpus = self._data_folder(pair).corpus(pair)
        if not isinstance(corpus, Corpus):
            return None
        return corpus.image_list(self.split(pair).name)

    def photo_source(self, pair: str) -> PhotoSource:
        """Return the photos that the user named, or else the set's own. There may be none."""
        if not self.images:
            return self._data_folder(pair).photo_source(pair)
        photos = Path(self.images).expanduser()
        return PhotoSource.at([photos] if photos.exists() else [])

    def _image_names(self, pair: str) -> list[str]:
        """Return the name of each line's photo. Refuse a set that has no list of those."""
        names = self.split(pair).images
        if names is None:
            raise InputError(
                f"{self.folder(pair)} has no list that names each line's photo, such as img.order."
            )
        return names

    def features_of_photos(self, translator: Translator) -> Bank:
        """Return the features that a model reads, extracted from the set's photos."""
        pair = translator.config.system.pair
        source = self.photo_source(pair)
        if not source:
            raise InputError(self._where_photos_belong() + ".")
        photos = source.photos(self._image_names(pair))
        return images_of_photos(translator, photos, self.weights)

    def _where_photos_belong(self) -> str:
        return f"The contrastive set needs its photos in {self.images or self.root / 'images'}"

    def images_for(self, config: Config, data: DataFolder) -> Path | None:
        """Return where a trial's images of this set come from, or refuse a set that lacks them.

        That is a `.npy` file of features beside the text, or else the place of the photos. It is
        None if the trial's model reads no real image as it translates. `data` is the corpus that
        the trial trains on. The grid also calls this before training, so that a lack shows early.
        """
        fusion = fusion_of(config).kind
        if config.images is None or fusion.own_image != "always":
            return None
        control, feature_set = parse_features(config.images.features)
        if control == "noise":
            return None

        pair = config.system.pair
        prefix = "" if feature_set == "resnet" else f"{feature_set}-"
        features_file = self.folder(pair) / f"{prefix}{fusion.reads}.npy"
        # The set is checked against the corpus's own features, which may not be extracted yet.
        can_check = not data.missing_features(config)
        if features_file.is_file() and not self.images:
            if can_check:
                self._check_shape(features_file, config, data)
            return features_file

        source = self.photo_source(pair)
        if not source:
            raise InputError(f"{self._where_photos_belong()}, or {features_file}.")
        self._image_names(pair)  # which refuses photos that no list assigns to lines
        if can_check and not (self.weights or recorded_origin(data.root, feature_set)):
            raise InputError(
                f"The '{feature_set}' features did not come from `mmt features`, so `contrastive` "
                "needs their `weights` (IMAGENET1K_V1 for Multi30k's own)."
            )
        return source.archives[0].path

    def _check_shape(self, features_file: Path, config: Config, data: DataFolder) -> None:
        """Refuse a file that lacks a row for each line, of the shape that the model trains on."""
        trained_on = data.features(config)
        row_shape = trained_on.shape if trained_on else ()
        wanted = (len(self.split(config.system.pair)), *row_shape)
        found = from_npy(features_file).shape
        if found != wanted:
            raise InputError(
                f"{features_file} has shape {found}, but {config.system.fusion} needs {wanted}."
            )

    def hits_of_model(
        self, config: Config, data: DataFolder, store: Store, trial: TrialFolder
    ) -> np.ndarray:
        """Return a trained trial's hit on each line. The results folder caches them."""
        pair = config.system.pair
        sentences = self.sentences(pair)
        place = self.images_for(config, data)

        def compute() -> np.ndarray:
            translator = Translator.load(trial.model, torch.device("cpu"), config=config)
            return sentences.hits(translator, self._bank(translator, place))

        weights_hash = file_digest(trial.model / "weights.safetensors")
        key = [trial.id, sentences, self.weights, [weights_hash, *self._image_hashes(pair, place)]]
        return store.cached(key, compute)

    def _image_hashes(self, pair: str, place: Path | None) -> list[str]:
        """Return what identifies the images at `place`, so that new images are scored anew."""
        if place is None:
            return []
        if is_features_file(place):
            return [file_digest(place)]
        names = self._image_names(pair)
        return [*names, *self.photo_source(pair).hashes(names)]

    def _bank(self, translator: Translator, place: Path | None) -> Bank | None:
        """Load the images that `images_for` found at this place, as the model reads them."""
        if place is None:
            return None
        if is_features_file(place):
            objects = None
            if translator.needs_objects:
                objects = place.with_name(f"{objects_of(translator.config.fusion)}-objects.npy")
            return open_images(translator, place, objects=objects)

        # Extracting is slow, so it is done once for all the trials that read such features.
        key = (
            translator.config.system.pair,
            str(translator.origin),
            translator.feature_shape,
            str(translator.detector),
        )
        if key not in self._extracted:
            self._extracted[key] = self.features_of_photos(translator).loaded()
        return self._extracted[key]


def is_features_file(place: Path) -> bool:
    """Tell a file of features from a folder or an archive of photos."""
    return place.suffix == ".npy" and place.is_file()
