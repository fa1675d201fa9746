"""Features that lie in a file for each photo or video. They are gathered once, in the cache."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from mmt.data.cache import new_array, remembered_array, stamp
from mmt.data.corpus import Split
from mmt.data.names import PHOTO_TYPES
from mmt.errors import InputError
from mmt.support.console import track
from mmt.vision.stored import FeatureFile, Kind, from_npy, map_npy, rows_first

VIDEO_SPANS = 8
Reader = Callable[[Path, Kind], np.ndarray]


def from_image_files(folder: Path, split: Split, kind: Kind) -> FeatureFile | None:
    """Gather a split's features from `NAME.npy` files in this folder, or in those just below it."""
    if not split.images or not folder.is_dir():
        return None
    files = _files_of(folder, split)
    if not files:
        return None
    first_name, first_path = next(iter(files.items()))
    first_shape = map_npy(first_path).shape
    are_videos = _is_video(first_name, first_shape)
    read, things = (_read_video, "videos") if are_videos else (_read_photo, "photos")
    if kind == "regions" and len(read(first_path, kind)) == 1:
        return None  # the files hold pooled features only

    paths = list(files.values())
    key = [list(map(stamp, paths)), kind]
    gathered = remembered_array(things, key, lambda path: _gather(paths, read, kind, path))
    row_of = {name: row for row, name in enumerate(files)}
    rows = tuple(row_of[name] for name in split.image_names)
    bank = from_npy(gathered).bank().taken(np.array(rows))
    file = FeatureFile(
        gathered, bank.shape, bank.read, order=f"{things} found by their names", chosen_rows=rows
    )
    if are_videos and len(first_shape) == 2 and first_shape[0] > 1:
        doubt = (
            f"{folder}: each file is taken to be a video's frames. If they are photos' regions, "
            "give the image names their ending, such as .jpg."
        )
        return replace(file, assumed=(doubt,))
    return file


def _files_of(folder: Path, split: Split) -> dict[str, Path]:
    """Find the file of each image: `a.jpg.npy` or `a.npy`. Empty if none of them has one."""
    places = [folder, *sorted(path for path in folder.iterdir() if path.is_dir())]
    by_stem = {path.stem: path for place in places for path in place.glob("*.npy")}
    files, missing = {}, []
    for name in dict.fromkeys(split.image_names):
        without_ending = name.rpartition(".")[0] if _has_photo_ending(name) else name
        if path := by_stem.get(name) or by_stem.get(without_ending):
            files[name] = path
        else:
            missing.append(name)
    if files and missing:
        raise InputError(
            f"{folder} lacks the files of {len(missing):,} images of {split.name}, such as "
            f"{missing[0]}."
        )
    return files


def _has_photo_ending(name: str) -> bool:
    return PurePath(name).suffix[1:].lower() in PHOTO_TYPES


def _is_video(name: str, shape: tuple[int, ...]) -> bool:
    """Whether a file holds frames, as VaTeX's (1, frames, F) do, and not a photo's regions."""
    is_list_of_vectors = len(shape) == 2 or (len(shape) == 3 and shape[0] == 1)
    return is_list_of_vectors and not _has_photo_ending(name)


def _numbers_in(path: Path) -> np.ndarray:
    values = map_npy(path)
    if values.dtype.kind not in "fiu" or not values.size or not values.ndim:
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}, not features.")
    return values


def _read_video(path: Path, kind: Kind) -> np.ndarray:
    """Take each feature's maximum over the frames or, for regions, over equal spans of them."""
    values = _numbers_in(path)
    frames = values.reshape(-1, values.shape[-1])
    if kind == "pooled":
        return np.asarray(frames.max(0))
    starts = np.arange(VIDEO_SPANS) * len(frames) // VIDEO_SPANS
    return np.maximum.reduceat(frames, starts)


def _read_photo(path: Path, kind: Kind) -> np.ndarray:
    """Return a photo's regions as (R, F) or, pooled, their mean."""
    stored = values = _numbers_in(path)
    while values.ndim > 2 and len(values) == 1:  # a batch of one
        values = values[0]
    is_square_map = values.ndim == 3 and values.shape[1] in (values.shape[0], values.shape[2])
    if values.ndim > 2 and not is_square_map:
        raise InputError(
            f"{path} has shape {stored.shape}. A photo's features are (F,), (R, F), or a square "
            "map with its channels first or last."
        )
    regions = rows_first(values[None])[0] if is_square_map else np.atleast_2d(values)
    return regions if kind == "regions" else np.asarray(regions.mean(0, dtype=np.float32))


def _gather(paths: list[Path], read: Reader, kind: Kind, gathered: Path) -> None:
    shape = read(paths[0], kind).shape
    rows = new_array(gathered, np.float32, (len(paths), *shape))
    for row, path in enumerate(track(paths, "Gathering features")):
        values = read(path, kind)
        if values.shape != shape:
            raise InputError(
                f"{path} gives {kind} features of shape {values.shape}, but {paths[0]} gives "
                f"{shape}. All must come from one network."
            )
        rows[row] = values
    rows.flush()
