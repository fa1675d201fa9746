"""Turns a contrastive set into further test sets for a user's own training program, the
*trainer*.

Each sentence of such a set comes with an image, a correct translation and an incorrect one. Our own
models are loaded after training to score it. A trainer's model cannot be loaded, so the trainer
scores the set during its run, and `job.py` uses this module to give it the set. A *control* is
noise or shuffled images in place of the real ones.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from mmt.config import Config
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.support.console import track
from mmt.support.files import cache_folder, digest, made_once
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.own_trainer.images import HashedPhoto, SplitFeatures, hashed_photos
from mmt.vision.banks import Bank
from mmt.vision.extraction import describe_origin, recorded_origin
from mmt.vision.networks import load_extractor, network_of_weights, revision_of
from mmt.vision.photos import BATCH_PHOTOS, features_of
from mmt.vision.sources import FeatureSource, parse_features
from mmt.vision.stored import from_npy, rows_first

CONTRASTIVE = "test_contrastive"  # its sources, to translate
CORRECT = "test_contrastive_correct"  # the same with the correct translations, to score
INCORRECT = "test_contrastive_incorrect"


class ContrastiveInputs:
    """The sentences and the images of a contrastive set, for one language pair."""

    def __init__(self, contrastive: ContrastiveSet, pair: str) -> None:
        self._contrastive = contrastive
        self._pair = pair
        self.sentences = contrastive.sentences(pair)

    @cached_property
    def photos(self) -> list[HashedPhoto]:
        """Each line's real photo."""
        source = self._contrastive.photo_source(self._pair)
        if not source:
            expected = self._contrastive.images or self._contrastive.root / "images"
            raise InputError(f"The contrastive set needs its photos in {expected}.")
        return hashed_photos(source, self._contrastive.split(self._pair))

    def features(self, reader: Config, data: DataFolder, source: FeatureSource) -> SplitFeatures:
        """Describe the set's features, with the same control as the corpus's features, `source`.

        Noise is drawn. Real features come from a file beside the set's text, or else are extracted
        from its photos once they are needed. `reader` is the config of a model of ours that reads
        the same features as the trainer.
        """
        split = Split(CONTRASTIVE, self.sentences.source, target=None, images=None)
        source = replace(source, corpus=source.corpus | {CONTRASTIVE: split})
        is_noise = source.control in ("noise", "matched_noise")
        image_path = None if is_noise else self._contrastive.images_for(reader, data)
        has_features_file = image_path is not None and image_path.suffix == ".npy"

        def load() -> Bank:
            files = dict(source.files)
            if image_path and has_features_file:
                files[CONTRASTIVE] = from_npy(image_path)
            elif image_path:
                files[CONTRASTIVE] = from_npy(self._extracted(reader, data, source.shape))
            return replace(source, files=files).banks([CONTRASTIVE])[CONTRASTIVE]

        fingerprint: list[object] = [source.control]
        if image_path and has_features_file:
            fingerprint.append(from_npy(image_path).checked_digest)
        elif image_path:
            # The extracted values would not do, since each machine rounds them differently.
            origin = self._origin(reader, data)
            weights = origin.get("content") or Path(origin["weights"]).name
            fingerprint += [weights, digest([photo.key for photo in self.photos])]
        return SplitFeatures(split.image_ids, fingerprint, load)

    def _origin(self, reader: Config, data: DataFolder) -> dict[str, str]:
        """Return the vision network and the weights that the corpus's own features came from.

        The set's photos must go through the same network. If none is recorded, the weights are
        those that the user named for the contrastive set.
        """
        assert reader.images is not None
        name = parse_features(reader.images.features)[1]
        if recorded := recorded_origin(data.root, name):
            return recorded
        weights = self._contrastive.weights or ""
        return describe_origin(network_of_weights(name, weights), weights)

    def _extracted(self, reader: Config, data: DataFolder, shape: tuple[int, ...]) -> Path:
        """Return a file with the features of the set's photos, which is cached for all runs."""
        origin = self._origin(reader, data)

        def extract(path: Path) -> None:
            cpu = torch.device("cpu")
            network = load_extractor(origin["network"], origin["weights"], cpu, revision_of(origin))
            photos = [hashed.photo for hashed in self.photos]
            batches = []
            for start in track(range(0, len(photos), BATCH_PHOTOS), "Batches of photos"):
                layers = features_of(photos[start : start + BATCH_PHOTOS], network)
                batches.append(_layer_of_shape(layers, shape, origin["weights"]))
            np.save(path, np.concatenate(batches))

        key = digest([origin, shape, [photo.key for photo in self.photos]])
        return made_once(cache_folder() / "contrastive-features" / f"{key}.npy", extract)


def _layer_of_shape(
    layers: dict[str, np.ndarray], shape: tuple[int, ...], weights: str
) -> np.ndarray:
    """Pick the layer whose features of one image have the shape of the corpus's."""
    for values in map(rows_first, layers.values()):
        if values.shape[1:] == shape:
            return values
    raise InputError(f"The corpus has features of shape {shape}, which '{weights}' does not give.")
