"""Finding a feature set in whichever layout another toolkit left it."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.corpus import Split
from mmt.errors import InputError
from mmt.support.console import track
from mmt.support.files import cache_folder, digest, replacing
from mmt.vision.stored import (
    LAYERS,
    FeatureFile,
    Kind,
    feature_folder,
    from_map,
    from_npy,
    map_npy,
    network_of,
)

P1_SPLITS = {
    "train": 29_000,
    "val": 1014,
    "test_2016_flickr": 1000,
    "test_2017_flickr": 1000,
    "test_2017_mscoco": 461,
}
OTHER_NAMES = {
    "val": ["valid", "dev"],
    "test_2016_flickr": ["test"],
    "test_2017_flickr": ["test1"],
    "test_2017_mscoco": ["test2"],
}
VGG_CHANNELS = 512
VIDEO_SPANS = 8


@dataclass(frozen=True)
class FeatureQuery:
    """A feature set to look for, and the splits that it must match."""

    root: Path
    name: str
    kind: Kind
    splits: dict[str, Split]

    def find(self, pattern: str, split: str = "", loose: bool = True) -> Path | None:
        """In the set's own folder or, if `loose`, in the data folder itself."""
        others = [name for name in OTHER_NAMES.get(split, []) if name not in self.splits]
        names = [pattern.format(split=s, network=network_of(self.name)) for s in [split, *others]]
        folders = [feature_folder(self.root, self.name), *[self.root] * loose]
        paths = (folder / name for folder in folders for name in names)
        return next((path for path in paths if path.is_file()), None)


def _multi30k(layer: str, wanted: FeatureQuery, split: str) -> FeatureFile | None:
    path = wanted.find(f"{{split}}-{{network}}-{layer}.npy", split)
    return from_npy(path) if path else None


def _one_file(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    """P1's release: every split end to end."""
    path = wanted.find("{network}-avgpool.npy")
    if not path or wanted.kind != "pooled" or split not in P1_SPLITS:
        return None
    counts = [len(wanted.splits.get(name, range(usual))) for name, usual in P1_SPLITS.items()]
    ends, place = np.cumsum([0, *counts]).tolist(), list(P1_SPLITS).index(split)
    rows = len(map_npy(path))
    if rows not in ends[2:]:
        listed = ", ".join(f"{name} {n}" for name, n in zip(P1_SPLITS, counts, strict=True))
        raise InputError(f"{path} has {rows} rows, which are not its splits end to end: {listed}.")
    span = slice(ends[place], ends[place + 1])
    return from_map(path, lambda: map_npy(path)[span], str(span)) if span.stop <= rows else None


def _fairseq_mmt(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    """One tensor of a class token, which is the pooled feature, and patches."""
    path = wanted.find("{split}.pth", split, loose=wanted.name == "resnet")
    if not path:
        return None
    from mmt.support.torch_private import saved_tensor

    try:
        whole: Any = saved_tensor(path)
        usable = whole is not None and whole().ndim == 3
    except (pickle.UnpicklingError, RuntimeError, ValueError, TypeError, EOFError):
        usable = False
    if not usable:
        raise InputError(
            f"{path} must hold one contiguous tensor of shape (N, 1 + patches, F) and nothing "
            "else, saved whole by torch 1.6 or later."
        )
    tokens = 0 if wanted.kind == "pooled" else slice(1, None)
    return from_map(path, lambda: whole()[:, tokens], wanted.kind)


def _hdf5(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    path = wanted.find("flickr30k_{split}_{network}_cnn_features.hdf5", split)
    if not path:
        return None
    import h5py
    import hdf5plugin  # noqa: F401  (registers blosc)

    key = "global_feats" if wanted.kind == "pooled" else "local_feats"
    try:
        with h5py.File(path, locking=False) as file:
            if key not in file:
                return None
            shape, pooled_width = file[key].shape, file["global_feats"].shape[-1]
    except (OSError, KeyError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if wanted.kind == "regions":
        channels = VGG_CHANNELS if wanted.name.startswith("vgg") else pooled_width
        regions = math.prod(shape[1:]) / channels
        if math.isqrt(int(regions)) ** 2 != regions:
            raise InputError(f"{path}: {key} {shape} is no square grid of {channels} channels.")
        shape = shape[0], int(regions), channels

    def read(rows: np.ndarray) -> np.ndarray:
        with h5py.File(path, locking=False) as file:
            values = file[key]
            return np.stack([values[row] for row in rows]).reshape(len(rows), *shape[1:])

    return FeatureFile(path, shape, read, key)


def _videos(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    """VaTeX: a file of (1, frames, F) for each video. They are max-pooled once, into the cache.

    A video's regions are equal spans of its time, each max-pooled.
    """
    folder, names = feature_folder(wanted.root, wanted.name), wanted.splits[split].images
    if not names or not folder.is_dir():
        return None
    places = [folder, *sorted(path for path in folder.iterdir() if path.is_dir())]
    files = {path.stem: path for place in places for path in place.glob("*.npy")}
    videos = {name: row for row, name in enumerate(dict.fromkeys(names))}
    missing = [name for name in videos if name not in files]
    if len(missing) == len(videos):
        return None
    if missing:
        raise InputError(f"{folder} lacks {len(missing)} videos of {split}, such as {missing[0]}.")
    paths = [files[name] for name in videos]
    versions = [[str(path), path.stat().st_size, path.stat().st_mtime_ns] for path in paths]
    pooled = cache_folder() / "videos" / f"{digest([versions, wanted.kind])}.npy"
    if not pooled.exists():
        _max_pool(paths, pooled, wanted.kind)
    bank = from_npy(pooled).bank().taken(np.array([videos[name] for name in names]))
    return FeatureFile(pooled, bank.shape, bank.read)


def _max_pool(videos: list[Path], pooled: Path, kind: Kind) -> None:
    width = map_npy(videos[0]).shape[-1]
    shape, spans = ((width,), 1) if kind == "pooled" else ((VIDEO_SPANS, width), VIDEO_SPANS)
    with replacing(pooled) as temporary:
        rows = np.lib.format.open_memmap(temporary, "w+", np.float32, (len(videos), *shape))
        for row, path in enumerate(track(videos, "Pooling videos")):
            frames = map_npy(path)
            if frames.shape[-1:] != (width,) or not frames.size:
                raise InputError(f"{path} has shape {frames.shape}, not (1, frames, {width}).")
            starts = np.arange(spans) * (frames.size // width) // spans
            rows[row] = np.maximum.reduceat(frames.reshape(-1, width), starts).reshape(shape)
        rows.flush()


def find_features(wanted: FeatureQuery) -> tuple[dict[str, FeatureFile], list[str]]:
    """The usable files of the first layout that has a training file, and every fault in it."""
    layouts: list[Callable[[FeatureQuery, str], Any]] = [
        partial(_multi30k, layer) for layer in LAYERS[wanted.kind]
    ]
    for layout in [*layouts, _one_file, _fairseq_mmt, _hdf5, _videos]:
        files: dict[str, FeatureFile] = {}
        faults = []
        for split in wanted.splits:
            try:
                if file := layout(wanted, split):
                    _check(file, wanted.kind, wanted.splits[split], files.get("train", file))
                    files[split] = file
                elif split == "train":
                    break
            except InputError as error:
                faults.append(str(error))
        if files or faults:
            return files, list(dict.fromkeys(faults))
    return {}, []


def _check(file: FeatureFile, kind: Kind, split: Split, train: FeatureFile) -> None:
    if len(file.shape) != (2 if kind == "pooled" else 3):
        shapes = "(N, F)" if kind == "pooled" else "(N, R, F) or (N, F, height, width)"
        raise InputError(f"{file.path} has shape {file.shape}; {kind} features need {shapes}.")
    if file.shape[0] != len(split):
        raise InputError(
            f"{file.path} has {file.shape[0]} rows, but {split.name} has {len(split)} lines."
        )
    if file.shape[1:] != train.shape[1:]:
        raise InputError(
            f"{file.path} has shape {file.shape}, but {train.path} has {train.shape}. "
            "Both must come from one network."
        )
