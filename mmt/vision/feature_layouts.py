"""Finds a set of image features in whichever layout another toolkit left it.

Each layout has a function here that takes a query and a split. It returns that split's features, or
None if they are not in this layout, and it refuses a file that is there but unusable.
docs/features.md lists the layouts for users.

In shapes, N counts lines, R the regions of an image, and F the width of a feature. Pooled features
are (N, F), and regions are (N, R, F).

A set of features is what one network, such as `resnet`, gave for a corpus's photos. Its kind is
`pooled` for one vector for each image, or `regions` or `objects` for several. A split is a
training, validation or test set. A fault is the message about an unusable file. `trial.data_folder`
and `mmt check` call `find_features`.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.names import multi30k_name, spellings
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.vision.bottom_up import from_tsv
from mmt.vision.graph_files import with_graph
from mmt.vision.image_files import from_image_files
from mmt.vision.object_files import read_objects
from mmt.vision.row_order import by_name
from mmt.vision.stored import (
    LAYERS,
    FeatureFile,
    Kind,
    feature_folder,
    from_map,
    from_npy,
    holds_numbers,
    map_npy,
    network_of,
)

# The splits in Wu et al.'s one file of features, in its order and with their usual sizes.
WU_SPLIT_SIZES = {
    "train": 29_000,
    "val": 1014,
    "test_2016_flickr": 1000,
    "test_2017_flickr": 1000,
    "test_2017_mscoco": 461,
}
# fairseq numbers its test sets, so these names do not say which of Multi30k's they mean.
GUESSED_NAMES = {
    "test_2016_flickr": ["test"],
    "test_2017_flickr": ["test1"],
    "test_2017_mscoco": ["test2"],
}
VGG_CHANNELS = 512  # of its regions. Unlike ResNet's, they are narrower than its pooled feature


@dataclass(frozen=True)
class FeatureQuery:
    """A set of features to look for in a data folder, and the splits that it must match."""

    root: Path
    name: str
    kind: Kind
    splits: dict[str, Split]

    @property
    def folder(self) -> Path:
        """Return the set's own folder, `features_NAME`."""
        return feature_folder(self.root, self.name)

    def find(self, pattern: str, split: str = "") -> Path | None:
        """Look for a file as `find_in` does: in the set's own folder, then in the data folder."""
        return self.find_in([self.folder, self.root], pattern, split)

    def find_in(self, folders: list[Path], pattern: str, split: str) -> Path | None:
        """Return the first file in these folders that has the pattern's name, or None.

        In the pattern, `{network}` stands for the set, and `{split}` for any name of the split.
        """
        split_names = spellings(split, self.splits)
        split_names += [name for name in _guessed_names(split) if name not in self.splits]
        for folder in folders:
            for split_name in split_names:
                path = folder / pattern.format(split=split_name, network=network_of(self.name))
                if path.is_file():
                    return path
        return None


FeatureLayout = Callable[[FeatureQuery, str], FeatureFile | None]


def find_features(query: FeatureQuery) -> tuple[dict[str, FeatureFile], list[str]]:
    """Return the usable files, by split, of the first layout that has any, and every fault in it.

    All splits come from one layout, so that features of two origins are never mixed.
    """
    for layout in _layouts_for(query.kind):
        files, faults = _read_layout(layout, query)
        if files or faults:
            return files, faults
    return {}, []


def _layouts_for(kind: Kind) -> list[FeatureLayout]:
    """Return the layouts that may hold features of this kind, in the order that they are tried."""
    if kind == "objects":
        return [_objects]
    layouts: list[FeatureLayout] = [partial(_multi30k, layer) for layer in LAYERS[kind]]
    return [*layouts, _all_splits_in_one_file, _fairseq_mmt, _hdf5, _file_for_each_image, _plain]


def _read_layout(
    layout: FeatureLayout, query: FeatureQuery
) -> tuple[dict[str, FeatureFile], list[str]]:
    """Return each split's file in one layout, and the faults of those that cannot be used."""
    files: dict[str, FeatureFile] = {}
    faults = []
    for name, split in query.splits.items():
        try:
            file = layout(query, name)
            if file:
                _check_shape(file, query.kind, split, files.get("train", file))
                files[name] = _with_warning_if_guessed(file, name)
            elif name == "train":  # this comes first, and without it the others are of no use
                break
        except InputError as error:
            faults.append(str(error))
    return files, list(dict.fromkeys(faults))


def _check_shape(file: FeatureFile, kind: Kind, split: Split, training_file: FeatureFile) -> None:
    """Refuse a file of another kind, without a row for each line, or unlike the training file."""
    stored_shape = file.stored_shape or file.shape
    dimensions = 2 if kind == "pooled" else 3
    if len(file.shape) != dimensions:
        needed = "(N, F)" if kind == "pooled" else "(N, R, F) or (N, F, height, width)"
        raise InputError(f"{file.path} has shape {stored_shape}; {kind} features need {needed}.")
    if file.shape[0] != len(split):
        raise InputError(
            f"{file.path} has {file.shape[0]} rows, but {split.name} has {len(split)} lines."
        )
    if file.shape[1:] != training_file.shape[1:]:
        raise InputError(
            f"{file.path} has shape {stored_shape}, but {training_file.path} has "
            f"{training_file.stored_shape or training_file.shape}. Both must come from one network."
        )


def _guessed_names(split: str) -> list[str]:
    """Return the names, such as `test1`, that fairseq's users usually give this test set."""
    return GUESSED_NAMES.get(multi30k_name(split), [])


def _with_warning_if_guessed(file: FeatureFile, split: str) -> FeatureFile:
    """Add a warning to a file that was found only by a name such as `test1`."""
    stem = file.path.stem
    has_guessed_name = any(part in _guessed_names(split) for part in re.split(r"[-_]", stem))
    has_certain_name = any(name in stem for name in spellings(split, taken=()))
    if has_guessed_name and not has_certain_name:
        return file.assuming(f"its name does not say which test set it is. It is taken as {split}.")
    return file


def _plain(query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find `features/<split>.npy`, the plainest layout, which serves only the set `resnet`.

    If pooled features are asked for and the file has regions, their mean is taken.
    """
    path = query.find_in([query.root / "features"], "{split}.npy", split)
    if not path or query.name != "resnet":
        return None
    file = from_npy(path).pooled()
    has_regions = len(file.shape) == 3
    if query.kind == "regions":
        return replace(file, part="regions") if has_regions else None
    return file.mean_of_regions() if has_regions else file


def _multi30k(layer: str, query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find a file such as `train-resnet50-avgpool.npy`, as Multi30k and `mmt features` name it."""
    path = query.find(f"{{split}}-{{network}}-{layer}.npy", split)
    if not path:
        return None
    file = from_npy(path)
    if query.kind == "pooled":
        file = file.pooled()
    return by_name(file, query.splits[split].images)


def _all_splits_in_one_file(query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find a split's rows in Wu et al.'s one file, `resnet50-avgpool.npy`.

    If the corpus gives each line's row in that file, those rows are taken. Otherwise the splits are
    taken to lie end to end. The file holds only pooled features.
    """
    path = query.find("{network}-avgpool.npy")
    if not path or query.kind != "pooled":
        return None
    whole_file = from_npy(path).pooled()
    rows = query.splits[split].rows
    if rows is None:
        return _span_of_split(whole_file, query, split)

    last_row = max(rows)
    if last_row >= whole_file.shape[0]:
        raise InputError(
            f"{path} has {whole_file.shape[0]} rows, but line {rows.index(last_row) + 1} of "
            f"{split} asks for row {last_row + 1}."
        )
    return replace(whole_file.taken(rows), order="rows found by the corpus's row numbers")


def _span_of_split(whole_file: FeatureFile, query: FeatureQuery, split: str) -> FeatureFile | None:
    """Return a split's part of a file that holds Multi30k's splits end to end.

    Return None if the split is not one of those, or if the file ends before it. Refuse a file whose
    length does not fit the splits' sizes.
    """
    name = multi30k_name(split)
    if name not in WU_SPLIT_SIZES:
        return None
    sizes = dict(WU_SPLIT_SIZES)
    for corpus_name, corpus_split in query.splits.items():
        if multi30k_name(corpus_name) in sizes:
            sizes[multi30k_name(corpus_name)] = len(corpus_split)
    ends = dict(zip(sizes, accumulate(sizes.values()), strict=True))

    path = whole_file.path
    row_count = whole_file.shape[0]
    listed = ", ".join(f"{split_name} {size}" for split_name, size in sizes.items())
    # The file may stop after any split from the validation set on.
    possible_lengths = [end for split_name, end in ends.items() if split_name != "train"]
    if row_count not in possible_lengths:
        raise InputError(
            f"{path} has {row_count} rows, which are not its splits end to end: {listed}."
        )
    if ends[name] > row_count:
        return None
    span = slice(ends[name] - sizes[name], ends[name])
    file = from_map(path, lambda: map_npy(path)[span], part=str(span)).pooled()
    return file.assuming(f"its rows are taken to be the splits in this order: {listed}.")


def _fairseq_mmt(query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find `<split>.pth`, one tensor of a vision Transformer's tokens, as fairseq_mmt saves it."""
    if query.name == "resnet":
        other_folders = [query.root]
    else:  # that toolkit names the folder after the network, and puts it beside the text's
        other_folders = [query.root / query.name, query.root.parent / query.name]
    path = query.find_in([query.folder, *other_folders], "{split}.pth", split)
    if not path:
        return None
    open_tensor = _tensor_opener(path)
    if open_tensor().ndim == 3:
        return _from_tokens(path, open_tensor, query.kind)
    return from_map(path, open_tensor) if query.kind == "pooled" else None


def _tensor_opener(path: Path) -> Callable[[], np.ndarray]:
    """Return a function that maps the features in a .pth file. Refuse any other content."""
    from mmt.support.torch_private import saved_tensor  # only this layout needs torch

    try:
        open_tensor = saved_tensor(path)
        if open_tensor is not None and open_tensor().ndim in (2, 3):
            return open_tensor
    except Exception:  # unpickling a damaged file can raise almost anything
        pass
    raise InputError(
        f"{path} must hold one contiguous tensor of shape (N, tokens, F) or (N, F) and nothing "
        "else, in float16 or float32, saved whole by torch 1.6 or later."
    )


def _from_tokens(path: Path, open_tensor: Callable[[], np.ndarray], kind: Kind) -> FeatureFile:
    """Return the pooled feature or the regions of a tensor of shape (N, tokens, F).

    Usually a class token, which is the pooled feature, comes before a square grid of patches. A
    square number of tokens, as DETR and Swin give, has no class token, and is pooled by its mean.
    """
    token_count = open_tensor().shape[1]
    if _is_square(token_count):
        file = from_map(path, open_tensor, part=f"all {kind}")
        return file if kind == "regions" else file.mean_of_regions()

    tokens = 0 if kind == "pooled" else slice(1, None)
    file = from_map(path, lambda: open_tensor()[:, tokens], part=kind)
    if _is_square(token_count - 1):
        return file
    return file.assuming(f"the first of its {token_count} tokens is taken to be a class token.")


def _is_square(count: float) -> bool:
    """Say whether this many regions can form a square grid, as the patches of a photo do."""
    return math.isqrt(int(count)) ** 2 == count


def _hdf5(query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find the HDF5 file of older toolkits, which holds pooled features and flattened regions."""
    path = query.find("flickr30k_{split}_{network}_cnn_features.hdf5", split)
    if not path:
        return None
    key = "global_feats" if query.kind == "pooled" else "local_feats"
    with _opened_hdf5(path) as file:
        if key not in file:
            return None
        shape = file[key].shape
        pooled_width = file["global_feats"].shape[-1]
        if not holds_numbers(file[key]) or pooled_width == 0 or math.prod(shape) == 0:
            raise InputError(f"{path}: {key} holds no numbers.")

    if query.kind == "regions":
        channels = VGG_CHANNELS if query.name.startswith("vgg") else pooled_width
        region_count = math.prod(shape[1:]) / channels
        if not _is_square(region_count):
            raise InputError(f"{path}: {key} {shape} is no square grid of {channels} channels.")
        shape = (shape[0], int(region_count), channels)

    def read(rows: np.ndarray) -> np.ndarray:
        with _opened_hdf5(path) as file:
            dataset = file[key]
            values = np.stack([dataset[row] for row in rows])  # h5py takes no unsorted index
            return values.reshape(len(rows), *shape[1:])

    return FeatureFile(path, shape, read, part=key)


@contextmanager
def _opened_hdf5(path: Path) -> Iterator[Any]:
    """Open an HDF5 file, and turn any failure to read it into a message that names the file."""
    import h5py
    import hdf5plugin  # noqa: F401  (importing it registers the compression blosc)

    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except (OSError, LookupError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _file_for_each_image(query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find features that lie in one .npy file for each photo or video, in the set's folder."""
    return from_image_files(query.folder, query.splits[split], query.kind)


def _objects(query: FeatureQuery, split: str) -> FeatureFile | None:
    """Find detected objects, as arrays or TSV files, with any graph that links them to words."""
    corpus_split = query.splits[split]
    path = query.find("{split}-{network}-objects.npy", split)
    file = (
        read_objects(path, corpus_split.images)
        if path
        else from_tsv(query.folder, corpus_split.images, split)
    )
    if not file or file.shape[0] != len(corpus_split):  # the caller refuses a wrong number of rows
        return file

    graph = query.find("{split}.bpe.graph", split)
    training_graph = query.find("{split}.bpe.graph", "train")
    if graph and not training_graph:
        raise InputError(f"{query.folder} has a graph of {split}, but no train.bpe.graph.")
    if training_graph and not graph:
        raise InputError(f"{query.folder} has a graph of train, but no {split}.bpe.graph.")
    return with_graph(file, graph, corpus_split) if graph else file
