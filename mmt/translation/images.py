"""The images that a trained model is given: a file of features, or photos."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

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
    """Nothing is read until rows are asked for, so that input can stream."""

    if objects and not translator.needs_objects:
        say("This model reads no detected objects, so --objects is not used.")
    if translator.model.fusion.reads == "objects":
        features, objects = objects or features, None
    if not translator.needs_images or not (features or photos):
        return None
    if photos and (features or (objects and translator.needs_objects)):
        raise InputError("Give --features or --images, not both.")
    if features:
        if weights:
            say("--weights has no effect beside --features.")
        bank = _stored(translator, features, image_list, translator.model.fusion.reads)
        if not (objects and translator.needs_objects):
            return bank
        return _beside(bank, _stored(translator, objects, image_list, "objects"), objects)
    if not photos or not image_list:
        raise InputError("--images needs --image-list: a file that names each line's photo.")
    paths = PhotoSource.at([photos]).photos(read_aligned([image_list])[0])
    return images_of_photos(translator, paths, weights)


@contextmanager
def unless_meant(remedy: str = "--any-features") -> Iterator[None]:
    """Add to a refusal of features how to give them all the same."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} If that is meant, pass {remedy}.") from None


def check_features(
    translator: Translator, model: Path, features: Path, bank: Bank, image_list: Path | None
) -> None:
    """Refuse a file that is not from the model's weights, or no longer follows its image list."""

    with unless_meant():
        ours, theirs = translator.origin, origin_beside(features)
        if ours and theirs and not may_be_same_weights(ours, theirs):
            raise InputError(
                f"{features} came from {theirs['weights']}, and the model's features from "
                f"{ours['weights']}."
            )
        if seen := SeenFeatures.read(model):
            seen.check_network(bank, features)
        if image_list is None and (changed := left_behind(features)):
            raise InputError(f"{features} is not in the order of {changed}: see --image-list.")


def _beside(features: Bank, objects: Bank, path: Path) -> Bank:
    if len(objects) != len(features):
        raise InputError(f"{path} has {len(objects)} rows, but the features have {len(features)}.")
    return with_classes(features, objects) if objects.classes else features


def _stored(
    translator: Translator, features: Path, image_list: Path | None, kind: str | None
) -> Bank:
    file = from_npy(features).pooled() if len(translator.feature_shape) == 1 else from_npy(features)
    _ = file.checked_digest
    names = read_aligned([image_list])[0] if image_list and record_path(features).exists() else None
    file = read_objects(features, names) if kind == "objects" else by_name(file, names)
    return file.bank()


def images_of_photos(
    translator: Translator, paths: Sequence[AnyPhoto], weights: str | None
) -> Bank:
    if faults := photo_faults(paths):
        raise InputError("\n".join(faults))
    for warning in check_boxes(paths):
        say(f"Warning: {warning}")

    def decoded(rows: np.ndarray) -> Iterator[list[Any]]:
        batches = np.split(rows, range(BATCH_PHOTOS, len(rows), BATCH_PHOTOS))
        with ThreadPoolExecutor() as pool:
            for batch in track(batches, "Batches of photos"):
                yield list(pool.map(read_photo, (paths[row] for row in batch)))

    def objects() -> Bank:
        return photo_objects(translator, decoded(np.arange(len(paths))))

    if translator.model.fusion.reads == "objects":
        if weights:
            say("--weights has no effect on a model that reads only objects.")
        return objects()
    extract, shape = PhotoFeatures(translator, weights), (len(paths), *translator.feature_shape)
    bank = Bank(shape, lambda rows: np.concatenate(list(map(extract, decoded(rows)))))
    return with_classes(bank, objects()) if translator.needs_objects else bank
