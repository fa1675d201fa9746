"""Reads features that lie in one .npy file for each photo or video.

Opening thousands of files for every batch would be slow, so they are gathered once into one array
in the user's cache. In shapes, R counts regions and F is the width of a feature. Pooled features
are one vector for each image.

`feature_layouts` calls `from_image_files` for each split, which is a training, validation or test
set. `kind` says whether pooled features or regions are wanted.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from mmt.data.cache import new_array, remembered_array, stamp
from mmt.data.names import PHOTO_TYPES
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.support.console import track
from mmt.vision.stored import FeatureFile, Kind, from_npy, holds_numbers, map_npy, rows_first

VIDEO_SPANS = 8  # a video's regions are this many equal spans of its frames
Reader = Callable[[Path, Kind], np.ndarray]  # returns the features in one file


def from_image_files(folder: Path, split: Split, kind: Kind) -> FeatureFile | None:
    """Gather a split's features from `NAME.npy` files in this folder, or in those just below it.

    Return None if the split names no images, or if the folder has no such files of this kind.
    """
    if not split.images or not folder.is_dir():
        return None
    path_by_image = _files_of(folder, split)
    if not path_by_image:
        return None

    first_image, first_path = next(iter(path_by_image.items()))
    first_shape = map_npy(first_path).shape
    are_videos = _is_video(first_image, first_shape)
    read = _read_video if are_videos else _read_photo
    noun = "videos" if are_videos else "photos"
    if kind == "regions" and len(read(first_path, kind)) == 1:
        return None  # the files hold pooled features only

    paths = list(path_by_image.values())
    cache_key = [[stamp(path) for path in paths], kind]
    gathered_path = remembered_array(noun, cache_key, partial(_gather, paths, read, kind))
    row_by_image = {image: row for row, image in enumerate(path_by_image)}
    rows = tuple(row_by_image[image] for image in split.image_names)
    bank = from_npy(gathered_path).bank().taken(np.array(rows))
    file = FeatureFile(
        gathered_path, bank.shape, bank.read, order=f"{noun} found by their names", chosen_rows=rows
    )

    could_be_regions = len(first_shape) == 2 and first_shape[0] > 1
    if are_videos and could_be_regions:
        warning = (
            f"{folder}: each file is taken to be a video's frames. If they are photos' regions, "
            "give the image names their ending, such as .jpg."
        )
        return replace(file, assumed=(warning,))
    return file


def _files_of(folder: Path, split: Split) -> dict[str, Path]:
    """Find the file of each image, as `a.jpg.npy` or `a.npy`. Refuse a split that has only some."""
    subfolders = sorted(path for path in folder.iterdir() if path.is_dir())
    path_by_stem = {}
    for searched_folder in [folder, *subfolders]:
        for path in searched_folder.glob("*.npy"):
            path_by_stem[path.stem] = path

    path_by_image = {}
    missing = []
    for name in dict.fromkeys(split.image_names):
        without_ending = name.rpartition(".")[0] if _has_photo_extension(name) else name
        image_file = path_by_stem.get(name) or path_by_stem.get(without_ending)
        if image_file:
            path_by_image[name] = image_file
        else:
            missing.append(name)
    if path_by_image and missing:
        raise InputError(
            f"{folder} lacks the files of {len(missing):,} images of {split.name}, such as "
            f"{missing[0]}."
        )
    return path_by_image


def _has_photo_extension(name: str) -> bool:
    """Say whether an image's name ends like a photo's, as in `.jpg`. A video's id does not."""
    extension = PurePath(name).suffix.removeprefix(".")
    return extension.lower() in PHOTO_TYPES


def _is_video(name: str, shape: tuple[int, ...]) -> bool:
    """Say whether a file holds a video's frames, as VaTeX's (1, frames, F) do.

    A photo's regions can have the same shape, so the image's name decides between the two.
    """
    is_list_of_vectors = len(shape) == 2 or (len(shape) == 3 and shape[0] == 1)
    return is_list_of_vectors and not _has_photo_extension(name)


def _numbers_in(path: Path) -> np.ndarray:
    """Return the array in a file. Refuse one that cannot be features."""
    values = map_npy(path)
    if not holds_numbers(values) or values.size == 0 or values.ndim == 0:
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}, not features.")
    return values


def _read_video(path: Path, kind: Kind) -> np.ndarray:
    """Return each feature's maximum over the frames or, for regions, over equal spans of them."""
    values = _numbers_in(path)
    frames = values.reshape(-1, values.shape[-1])
    if kind == "pooled":
        return np.asarray(frames.max(0))
    span_starts = np.arange(VIDEO_SPANS) * len(frames) // VIDEO_SPANS
    return np.maximum.reduceat(frames, span_starts)


def _read_photo(path: Path, kind: Kind) -> np.ndarray:
    """Return a photo's regions as (R, F) or, pooled, their mean."""
    values = _numbers_in(path)
    stored_shape = values.shape
    while values.ndim > 2 and len(values) == 1:  # it was saved as a batch of one
        values = values[0]

    is_square_map = values.ndim == 3 and values.shape[1] in (values.shape[0], values.shape[2])
    if is_square_map:
        regions = rows_first(values[None])[0]
    elif values.ndim <= 2:
        regions = np.atleast_2d(values)
    else:
        raise InputError(
            f"{path} has shape {stored_shape}. A photo's features are (F,), (R, F), or a square "
            "map with its channels first or last."
        )

    if kind == "regions":
        return regions
    return np.asarray(regions.mean(0, dtype=np.float32))


def _gather(paths: list[Path], read: Reader, kind: Kind, destination: Path) -> None:
    """Write one array with a row for each of these files, which must all give the same shape.

    One array is much quicker to read than a file for each image. `remembered_array` supplies the
    `destination` in the cache. The array is mapped from that file, so it need not fit in memory.
    """
    shape = read(paths[0], kind).shape
    gathered = new_array(destination, np.float32, (len(paths), *shape))
    for row, path in enumerate(track(paths, "Gathering features")):
        values = read(path, kind)
        if values.shape != shape:
            raise InputError(
                f"{path} gives {kind} features of shape {values.shape}, but {paths[0]} gives "
                f"{shape}. All must come from one network."
            )
        gathered[row] = values
    gathered.flush()
