"""The images that a trained model is given: a file of features, photos, or its own noise."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mmt.errors import InputError
from mmt.support.console import say

if TYPE_CHECKING:
    from mmt.data.album import Photo
    from mmt.translation.translator import Translator
    from mmt.vision.banks import Bank

Features = Annotated[Path | None, Option(help="A .npy file with a row for each line.")]
Photos = Annotated[Path | None, Option("--images", help="A folder, zip or tar of photos.")]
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
    from mmt.data.album import Album
    from mmt.data.text import read_aligned

    if not translator.needs_images or not (features or photos):
        return None
    if features and photos:
        raise InputError("Give --features or --images, not both.")
    if features:
        if weights:
            say("--weights has no effect beside --features.")
        return _stored(translator, features, image_list)
    if not photos or not image_list:
        raise InputError("--images needs --image-list: a file that names each line's photo.")
    paths = Album.at([photos]).photos(read_aligned([image_list])[0])
    return _extracting(translator, paths, weights)


def _stored(translator: "Translator", features: Path, image_list: Path | None) -> "Bank":
    from mmt.data.text import read_aligned
    from mmt.vision.image_records import record_path
    from mmt.vision.order import by_name, left_behind
    from mmt.vision.stored import from_npy

    file = from_npy(features).pooled() if len(translator.feature_shape) == 1 else from_npy(features)
    _ = file.checked_digest
    if image_list and record_path(features).exists():
        file = by_name(file, read_aligned([image_list])[0])
    elif changed := left_behind(features):
        say(f"Warning: {features} is not in the order of {changed}. Pass that as --image-list.")
    return file.bank()


def _extracting(translator: "Translator", paths: list["Photo"], weights: str | None) -> "Bank":
    import numpy as np

    from mmt.translation.photo_features import PhotoFeatures
    from mmt.vision.banks import Bank
    from mmt.vision.photos import BATCH_PHOTOS, photo_faults, read_photo

    extract = PhotoFeatures(translator, weights)
    if faults := photo_faults(paths):
        raise InputError("\n".join(faults))

    def read(rows: np.ndarray) -> np.ndarray:
        batches = np.split(rows, range(BATCH_PHOTOS, len(rows), BATCH_PHOTOS))
        with ThreadPoolExecutor() as pool:
            decoded = (list(pool.map(read_photo, (paths[n] for n in each))) for each in batches)
            return np.concatenate(list(map(extract, decoded)))

    return Bank((len(paths), *translator.feature_shape), read)
