"""Opening the images that a user gives a trained model: a file of features, or photos.

Either becomes a `Bank`, which has one row of features for each sentence. Some models read *objects*
too, or only those: the regions that a detector found in a photo, each with its class. `mmt
translate` and the Python API call this module. The model's *fusion* is its part that brings in the
image, and says what it `reads`.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from mmt.data.text import read_aligned
from mmt.errors import InputError
from mmt.support.console import say, track
from mmt.translation.photo_features import PhotoFeatures, photo_objects
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank
from mmt.vision.extraction import may_be_same_weights, origin_beside
from mmt.vision.image_records import record_path
from mmt.vision.object_files import read_objects
from mmt.vision.objects import with_classes
from mmt.vision.photo_sources import AnyPhoto, PhotoSource
from mmt.vision.photos import BATCH_PHOTOS, check_boxes, photo_faults, read_photo
from mmt.vision.row_order import by_name, left_behind
from mmt.vision.stored import from_npy


def open_images(
    translator: Translator,
    features: Path | None = None,
    photos: Path | None = None,
    image_list: Path | None = None,
    weights: str | None = None,
    objects: Path | None = None,
) -> Bank | None:
    """Open the images that a command's flags name. Return None if none are needed, or given.

    `photos` is the flag --images, and `weights` names the network to pass them through. Rows are
    read only when they are asked for, so that a long input can be translated as it streams in.
    """
    if objects and not translator.needs_objects:
        say("This model reads no detected objects, so --objects is not used.")
        objects = None
    if translator.model.fusion.reads == "objects":
        # The objects are all that this model reads, so either flag may name their file.
        features = objects or features
        objects = None
    if not translator.needs_images or not (features or photos):
        return None
    if photos and (features or objects):
        raise InputError("Give --features or --images, not both.")

    if features:
        if weights:
            say("--weights has no effect beside --features.")
        return _open_features(translator, features, objects, image_list)
    if not photos or not image_list:
        raise InputError("--images needs --image-list: a file that names each line's photo.")
    paths = PhotoSource.at([photos]).photos(_names_in(image_list))
    return images_of_photos(translator, paths, weights)


def _names_in(image_list: Path) -> list[str]:
    """Read the name of each line's image."""
    return read_aligned([image_list])[0]


def _open_features(
    translator: Translator, features: Path, objects: Path | None, image_list: Path | None
) -> Bank:
    """Open a file of features, and add the classes from a file of objects if one is given."""
    holds_objects = translator.model.fusion.reads == "objects"
    bank = _open_file(translator, features, image_list, holds_objects)
    if objects is None:
        return bank
    detected = _open_file(translator, objects, image_list, holds_objects=True)
    if len(detected) != len(bank):
        raise InputError(f"{objects} has {len(detected)} rows, but the features have {len(bank)}.")
    return with_classes(bank, detected) if detected.classes else bank


def _open_file(
    translator: Translator, path: Path, image_list: Path | None, holds_objects: bool
) -> Bank:
    """Open one `.npy` file. Its rows follow the image list, if the file records whose they are."""
    stored = from_npy(path)
    if len(translator.feature_shape) == 1:  # The model reads one vector for each image.
        stored = stored.pooled()
    _ = stored.checked_digest  # Asking for it refuses a damaged file, before any work is done.
    names = _names_in(image_list) if image_list and record_path(path).exists() else None
    in_order = read_objects(path, names) if holds_objects else by_name(stored, names)
    return in_order.bank()


@contextmanager
def unless_meant(remedy: str = "--any-features") -> Iterator[None]:
    """Add to any `InputError` within the block the flag that makes us accept the features."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} If that is meant, pass {remedy}.") from None


def check_features(
    translator: Translator, model: Path, features: Path, bank: Bank, image_list: Path | None
) -> None:
    """Refuse a file that is not from the model's weights, or no longer follows its image list.

    `model` is the translator's folder, and `bank` is the file `features`, opened.

    Such features have the right shape, and would silently give worse translations.
    """
    with unless_meant():
        of_model = translator.origin
        of_file = origin_beside(features)
        if of_model and of_file and not may_be_same_weights(of_model, of_file):
            raise InputError(
                f"{features} came from {of_file['weights']}, and the model's features from "
                f"{of_model['weights']}."
            )
        if seen := SeenFeatures.read(model):
            seen.check_network(bank, features)
        if image_list is None and (changed_list := left_behind(features)):
            raise InputError(f"{features} is not in the order of {changed_list}: see --image-list.")


def images_of_photos(
    translator: Translator, paths: Sequence[AnyPhoto], weights: str | None
) -> Bank:
    """Return what a model reads of these photos: their features, their objects, or both.

    Features are computed when their rows are asked for. Objects are detected at once.
    """
    if faults := photo_faults(paths):
        raise InputError("\n".join(faults))
    for warning in check_boxes(paths):
        say(f"Warning: {warning}")
    every_row = np.arange(len(paths))

    if translator.model.fusion.reads == "objects":
        if weights:
            say("--weights has no effect on a model that reads only objects.")
        return photo_objects(translator, _decoded_batches(paths, every_row))

    extract = PhotoFeatures(translator, weights)

    def read(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([extract(photos) for photos in _decoded_batches(paths, rows)])

    bank = Bank((len(paths), *translator.feature_shape), read)
    if not translator.needs_objects:
        return bank
    return with_classes(bank, photo_objects(translator, _decoded_batches(paths, every_row)))


def _decoded_batches(paths: Sequence[AnyPhoto], rows: np.ndarray) -> Iterator[list[Image.Image]]:
    """Yield the photos of these rows, a batch at a time, so that few are in memory at once."""
    batches = np.split(rows, range(BATCH_PHOTOS, len(rows), BATCH_PHOTOS))
    with ThreadPoolExecutor() as pool:
        for batch in track(batches, "Batches of photos"):
            yield list(pool.map(read_photo, [paths[row] for row in batch]))
