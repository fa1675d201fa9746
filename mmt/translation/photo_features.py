"""From photos to the features that a trained model reads."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from mmt.errors import InputError
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank
from mmt.vision.extraction import describe_origin, may_be_same_weights
from mmt.vision.networks import REVISION, load_extractor, network_of_weights, revision_of
from mmt.vision.objects import from_layers
from mmt.vision.stored import rows_first


class PhotoFeatures:
    def __init__(self, translator: Translator, weights: str | None = None) -> None:
        origin = translator.origin or {}
        if not (weights := weights or origin.get("weights")):
            raise InputError(
                "The model's features did not come from `mmt features`, so name their weights with "
                "--weights (IMAGENET1K_V1 for Multi30k's own), or pass --features."
            )
        network = origin.get("network") or network_of_weights("", weights)
        if not may_be_same_weights(origin, describe_origin(network, weights)):
            raise InputError(
                f"The model's features came from {origin['weights']}, not from {weights}. Leave "
                "--weights out."
            )
        revision = revision_of(origin) if origin else REVISION
        self._extractor = load_extractor(network, weights, translator.device, revision)
        sample = self._layers([Image.new("RGB", (256, 256))])
        layers = {rows_first(values).shape[1:]: layer for layer, values in sample.items()}
        if translator.feature_shape not in layers:
            raise InputError(
                f"The model needs features of shape {translator.feature_shape}, but '{weights}' "
                f"gives {' or '.join(map(str, layers))}."
            )
        self._layer = layers[translator.feature_shape]

    def _layers(self, photos: Sequence[Image.Image]) -> dict[str, np.ndarray]:
        with ThreadPoolExecutor() as pool:
            return self._extractor(list(pool.map(self._extractor.prepare, photos)))

    def __call__(self, photos: Sequence[Image.Image]) -> np.ndarray:
        return rows_first(self._layers(photos)[self._layer])


def photo_objects(translator: Translator, batches: Iterable[Sequence[Image.Image]]) -> Bank:
    """By the detector that found the objects of the model's training."""
    if (detector := translator.detector) is None:
        raise InputError(
            "The model's objects did not come from `mmt features`, so it cannot find them in "
            "photos. Pass --objects."
        )
    detect = load_extractor("detr", detector.weights, translator.device, side=detector.side)
    found = [detect(list(map(detect.prepare, photos))) for photos in batches]
    layers = {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}
    return from_layers(layers, detector.classes)
