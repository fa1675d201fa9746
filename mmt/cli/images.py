"""The images that a trained model is given: a file of features, photos, or its own noise."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mmt.errors import InputError

if TYPE_CHECKING:
    from mmt.translation.translator import Translator
    from mmt.vision.banks import Bank

Features = Annotated[Path | None, Option(help="A .npy file with a row for each line.")]
Photos = Annotated[Path | None, Option("--images", help="A folder of photos.")]
Weights = Annotated[
    str | None, Option(help="For --images, if the model does not know its features' weights.")
]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the code that the model brings.")]


def open_images(
    translator: "Translator",
    features: Path | None,
    photos: Path | None,
    image_list: Path | None,
    weights: str | None,
) -> "Bank | None":
    """Nothing is read until rows are asked for, so that input can stream."""
    from mmt.data.text import read_aligned
    from mmt.vision.stored import from_npy

    if not translator.needs_images or not (features or photos):
        return None
    if features and photos:
        raise InputError("Give --features or --images, not both.")
    if features:
        file = from_npy(features)
        _ = file.checked_digest
        return file.bank()
    if not photos or not image_list:
        raise InputError("--images needs --image-list: a file that names each line's photo.")
    paths = [photos / line.partition("#")[0] for line in read_aligned([image_list])[0]]
    return _extracting(translator, paths, weights)


def _extracting(translator: "Translator", paths: list[Path], weights: str | None) -> "Bank":
    import numpy as np

    from mmt.vision.banks import Bank
    from mmt.vision.networks import load_extractor
    from mmt.vision.photos import BATCH_PHOTOS, features_of, photo_faults
    from mmt.vision.stored import rows_first

    origin = translator.origin or {}
    if not (weights := weights or origin.get("weights")):
        raise InputError(
            "The model's features did not come from `mmt features`, so name their weights with "
            "--weights (IMAGENET1K_V1 for Multi30k's own), or pass --features."
        )
    if faults := photo_faults(paths):
        raise InputError("\n".join(faults))
    extractor = load_extractor(origin.get("network", "resnet"), weights, translator.device)
    sample = features_of(paths[:1], extractor)
    layers = {rows_first(values).shape[1:]: layer for layer, values in sample.items()}
    if translator.feature_shape not in layers:
        raise InputError(
            f"The model needs features of shape {translator.feature_shape}, but '{weights}' gives "
            f"{' or '.join(map(str, layers))}."
        )

    def read(rows: np.ndarray) -> np.ndarray:
        batches = np.split(rows, range(BATCH_PHOTOS, len(rows), BATCH_PHOTOS))
        found = (features_of([paths[row] for row in batch], extractor) for batch in batches)
        return np.concatenate(
            [rows_first(each[layers[translator.feature_shape]]) for each in found]
        )

    return Bank((len(paths), *translator.feature_shape), read)
