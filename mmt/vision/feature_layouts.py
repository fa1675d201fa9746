"""Finding a feature set in whichever layout another toolkit left it."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.corpus import Split
from mmt.data.names import multi30k_name, spellings
from mmt.errors import InputError
from mmt.vision.image_files import from_image_files
from mmt.vision.object_files import from_tsv, read_objects, with_graph
from mmt.vision.row_order import by_name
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

WU_SPLITS = {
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


@dataclass(frozen=True)
class FeatureQuery:
    """A feature set to look for, and the splits that it must match."""

    root: Path
    name: str
    kind: Kind
    splits: dict[str, Split]

    def find(self, pattern: str, split: str = "", loose: bool = True) -> Path | None:
        """In the set's own folder or, if `loose`, in the data folder itself."""
        folders = [feature_folder(self.root, self.name), *[self.root] * loose]
        return self.find_in(folders, pattern, split)

    def find_in(self, folders: list[Path], pattern: str, split: str) -> Path | None:
        network, splits = network_of(self.name), self._names_of(split)
        names = [pattern.format(split=spelling, network=network) for spelling in splits]
        paths = (folder / name for folder in folders for name in names)
        return next((path for path in paths if path.is_file()), None)

    def _names_of(self, split: str) -> list[str]:
        others = [name for name in _guessed_names(split) if name not in self.splits]
        return [*spellings(split, self.splits), *others]


def _guessed_names(split: str) -> list[str]:
    """Those that do not say which of Multi30k's test sets they mean."""
    return [] if split == "val" else OTHER_NAMES.get(multi30k_name(split), [])


def _multi30k(layer: str, wanted: FeatureQuery, split: str) -> FeatureFile | None:
    path = wanted.find(f"{{split}}-{{network}}-{layer}.npy", split)
    if not path:
        return None
    file = from_npy(path).pooled() if wanted.kind == "pooled" else from_npy(path)
    return by_name(file, wanted.splits[split].images)


def _one_file(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    """Wu et al.'s release: every split end to end, perhaps with a file of each line's row."""
    path = wanted.find("{network}-avgpool.npy")
    if not path or wanted.kind != "pooled":
        return None
    whole, given = from_npy(path).pooled(), wanted.splits[split].rows
    if given is not None:
        if max(given) >= whole.shape[0]:
            raise InputError(
                f"{path} has {whole.shape[0]} rows, but line {given.index(max(given)) + 1} of "
                f"{split} asks for row {max(given) + 1}."
            )
        return replace(whole.taken(given), order="rows found by the corpus's row numbers")
    if multi30k_name(split) not in WU_SPLITS:
        return None
    sizes = WU_SPLITS | {multi30k_name(name): len(text) for name, text in wanted.splits.items()}
    ends = np.cumsum([0, *(sizes[name] for name in WU_SPLITS)]).tolist()
    rows, place = whole.shape[0], list(WU_SPLITS).index(multi30k_name(split))
    listed = ", ".join(f"{name} {sizes[name]}" for name in WU_SPLITS)
    if rows not in ends[2:]:
        raise InputError(f"{path} has {rows} rows, which are not its splits end to end: {listed}.")
    span = slice(ends[place], ends[place + 1])
    if span.stop > rows:
        return None
    file = from_map(path, lambda: map_npy(path)[span], str(span)).pooled()
    return file.assuming(f"its rows are taken to be the splits in this order: {listed}.")


def _fairseq_mmt(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    """One tensor of tokens. Its folder may be named after the set, as that toolkit has it."""
    named = [wanted.root / wanted.name, wanted.root.parent / wanted.name]
    folders = [wanted.root] if wanted.name == "resnet" else named
    own = feature_folder(wanted.root, wanted.name)
    path = wanted.find_in([own, *folders], "{split}.pth", split)
    if not path:
        return None
    from mmt.support.torch_private import saved_tensor

    try:
        whole: Any = saved_tensor(path)
        usable = whole is not None and whole().ndim in (2, 3)
    except Exception:  # unpickling a damaged file can raise almost anything
        usable = False
    if not usable:
        raise InputError(
            f"{path} must hold one contiguous tensor of shape (N, tokens, F) or (N, F) and nothing "
            "else, in float16 or float32, saved whole by torch 1.6 or later."
        )
    if whole().ndim == 2:
        return from_map(path, whole) if wanted.kind == "pooled" else None
    return _tokens(path, whole, wanted.kind)


def _tokens(path: Path, whole: Callable[[], np.ndarray], kind: Kind) -> FeatureFile:
    """A square grid of patches follows a class token, which is the pooled feature.

    A square number of tokens, as DETR and Swin give, has none, and their mean is taken.
    """
    count = whole().shape[1]
    if _is_square(count):
        file = from_map(path, whole, f"all {kind}")
        if kind == "regions":
            return file
        return replace(file, shape=file.shape[::2], read=lambda rows: file.bank()[rows].mean(1))
    tokens = 0 if kind == "pooled" else slice(1, None)
    file = from_map(path, lambda: whole()[:, tokens], kind)
    assumed = f"the first of its {count} tokens is taken to be a class token."
    return file if _is_square(count - 1) else file.assuming(assumed)


def _is_square(count: float) -> bool:
    return math.isqrt(int(count)) ** 2 == count


@contextmanager
def _opened_hdf5(path: Path) -> Iterator[Any]:
    import h5py
    import hdf5plugin  # noqa: F401  (registers blosc)

    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except (OSError, LookupError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _hdf5(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    path = wanted.find("flickr30k_{split}_{network}_cnn_features.hdf5", split)
    if not path:
        return None
    key = "global_feats" if wanted.kind == "pooled" else "local_feats"
    with _opened_hdf5(path) as file:
        if key not in file:
            return None
        shape, pooled_width = file[key].shape, file["global_feats"].shape[-1]
        if file[key].dtype.kind not in "fiu" or not pooled_width * math.prod(shape):
            raise InputError(f"{path}: {key} holds no numbers.")
    if wanted.kind == "regions":
        channels = VGG_CHANNELS if wanted.name.startswith("vgg") else pooled_width
        regions = math.prod(shape[1:]) / channels
        if not _is_square(regions):
            raise InputError(f"{path}: {key} {shape} is no square grid of {channels} channels.")
        shape = shape[0], int(regions), channels

    def read(rows: np.ndarray) -> np.ndarray:
        with _opened_hdf5(path) as file:
            values = file[key]
            return np.stack([values[row] for row in rows]).reshape(len(rows), *shape[1:])

    return FeatureFile(path, shape, read, key)


def _file_each(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    folder = feature_folder(wanted.root, wanted.name)
    return from_image_files(folder, wanted.splits[split], wanted.kind)


def _plain(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    """Find `features/<split>.npy`, the plainest layout of the default set."""
    path = wanted.find_in([wanted.root / "features"], "{split}.npy", split)
    if not path or wanted.name != "resnet":
        return None
    file = from_npy(path).pooled()
    has_regions = len(file.shape) == 3
    if wanted.kind == "regions":
        return replace(file, part="regions") if has_regions else None
    if not has_regions:
        return file
    return replace(file, shape=file.shape[::2], read=lambda rows: file.bank()[rows].mean(1))


def _objects(wanted: FeatureQuery, split: str) -> FeatureFile | None:
    folder, images = feature_folder(wanted.root, wanted.name), wanted.splits[split].images
    path = wanted.find("{split}-{network}-objects.npy", split)
    file = read_objects(path, images) if path else from_tsv(folder, images, split)
    graph = wanted.find("{split}.bpe.graph", split)
    if not file or file.shape[0] != len(wanted.splits[split]):
        return file
    if bool(graph) != bool(wanted.find("{split}.bpe.graph", "train")):
        has, lacks = (split, "train") if graph else ("train", split)
        raise InputError(f"{folder} has a graph of {has}, but no {lacks}.bpe.graph.")
    return with_graph(file, graph, wanted.splits[split]) if graph else file


def find_features(wanted: FeatureQuery) -> tuple[dict[str, FeatureFile], list[str]]:
    """The usable files of the first layout that has a training file, and every fault in it."""
    layouts: list[Callable[[FeatureQuery, str], Any]] = [
        partial(_multi30k, layer) for layer in LAYERS[wanted.kind]
    ]
    layouts += [_one_file, _fairseq_mmt, _hdf5, _file_each, _plain]
    for layout in [_objects] if wanted.kind == "objects" else layouts:
        files: dict[str, FeatureFile] = {}
        faults = []
        for split in wanted.splits:
            try:
                if file := layout(wanted, split):
                    _check(file, wanted.kind, wanted.splits[split], files.get("train", file))
                    files[split] = _with_guess(file, split)
                elif split == "train":
                    break
            except InputError as error:
                faults.append(str(error))
        if files or faults:
            return files, list(dict.fromkeys(faults))
    return {}, []


def _with_guess(file: FeatureFile, split: str) -> FeatureFile:
    if set(re.split(r"[-_]", file.path.stem)) & set(_guessed_names(split)) and not any(
        name in file.path.stem for name in spellings(split, ())
    ):
        return file.assuming(f"its name does not say which test set it is. It is taken as {split}.")
    return file


def _check(file: FeatureFile, kind: Kind, split: Split, train: FeatureFile) -> None:
    if len(file.shape) != (2 if kind == "pooled" else 3):
        shapes = "(N, F)" if kind == "pooled" else "(N, R, F) or (N, F, height, width)"
        shape = file.stored_shape or file.shape
        raise InputError(f"{file.path} has shape {shape}; {kind} features need {shapes}.")
    if file.shape[0] != len(split):
        raise InputError(
            f"{file.path} has {file.shape[0]} rows, but {split.name} has {len(split)} lines."
        )
    if file.shape[1:] != train.shape[1:]:
        raise InputError(
            f"{file.path} has shape {file.stored_shape or file.shape}, but {train.path} has "
            f"{train.stored_shape or train.shape}. Both must come from one network."
        )
