"""Turning a user's photos into what a trained model reads, just as its training data was made.

A model understands only features from the network and the weights that it was trained with. Its
folder records those if `mmt features` made them. `images.py` calls this module. *Features* are the
numbers that a vision network gives for a photo, and *objects* are the regions that a detector finds
in it.
"""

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

TRIAL_PHOTO_SIZE = (256, 256)  # of the blank photo that shows the shape of each layer


class PhotoFeatures:
    """A function from photos to the features of one model."""

    def __init__(self, translator: Translator, weights: str | None = None) -> None:
        """Load the model's own network, or that of `weights` if the model does not record one."""
        origin = translator.origin or {}
        weights = weights or origin.get("weights")
        if not weights:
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
        # An older model's photos are prepared as they were in its day.
        revision = revision_of(origin) if origin else REVISION
        self._extractor = load_extractor(network, weights, translator.device, revision)
        self._layer = self._layer_of_shape(translator.feature_shape, weights)

    def _layer_of_shape(self, shape: tuple[int, ...], weights: str) -> str:
        """Name the network's layer whose output has the shape that the model reads."""
        outputs = self._layer_outputs([Image.new("RGB", TRIAL_PHOTO_SIZE)])
        layer_by_shape = {rows_first(values).shape[1:]: layer for layer, values in outputs.items()}
        if shape not in layer_by_shape:
            offered = " or ".join(map(str, layer_by_shape))
            raise InputError(
                f"The model needs features of shape {shape}, but '{weights}' gives {offered}."
            )
        return layer_by_shape[shape]

    def _layer_outputs(self, photos: Sequence[Image.Image]) -> dict[str, np.ndarray]:
        """Run the network on the photos, and return each layer's output by the layer's name."""
        with ThreadPoolExecutor() as pool:
            prepared = list(pool.map(self._extractor.prepare, photos))
        return self._extractor(prepared)

    def __call__(self, photos: Sequence[Image.Image]) -> np.ndarray:
        """Return one row of features for each photo."""
        return rows_first(self._layer_outputs(photos)[self._layer])


def photo_objects(translator: Translator, batches: Iterable[Sequence[Image.Image]]) -> Bank:
    """Detect the objects in batches of photos, with the detector of the model's training data."""
    detector = translator.detector
    if detector is None:
        raise InputError(
            "The model's objects did not come from `mmt features`, so it cannot find them in "
            "photos. Pass --objects."
        )
    detect = load_extractor("detr", detector.weights, translator.device, side=detector.side)
    outputs = []  # of each batch, its arrays by name
    for photos in batches:
        outputs.append(detect([detect.prepare(photo) for photo in photos]))

    joined = {}
    for name in outputs[0]:
        joined[name] = np.concatenate([output[name] for output in outputs])
    return from_layers(joined, detector.classes)
