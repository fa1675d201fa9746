"""A data folder: what it holds for a given trial, and what it lacks."""

import difflib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from mmt.config import Config
from mmt.data import vatex
from mmt.data.captions import extra_captions
from mmt.data.corpus import Corpus, Split
from mmt.data.manifest import read_manifest
from mmt.data.masking import read_mask
from mmt.errors import InputError, MissingFeatures, unknown
from mmt.fusions.lookup import fusion_of
from mmt.support.files import digest
from mmt.vision.layouts import FeatureQuery, find_features
from mmt.vision.sources import (
    CONTROLS,
    FeatureSource,
    image_names,
    missing_features,
    parse_features,
)
from mmt.vision.stored import FeatureFile, Kind
from mmt.vision.training_data import TrainingData


class DataFolder:
    """Each file is read once, so make a new one to see changes."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.manifest = vatex.MANIFEST if vatex.is_vatex(self.root) else read_manifest(self.root)
        self.splits: Callable[[str], dict[str, Split]] = cache(self._splits)
        self.files: Callable[[str, str, Kind], dict[str, FeatureFile]] = cache(self._files)
        self.captions: Callable[[str], list[tuple[int, str]]] = cache(self._captions)
        self.captions_digest: Callable[[str], str] = cache(lambda pair: digest(self.captions(pair)))
        self.held_out: Callable[[str], list[str]] = cache(self._held_out)
        self._other = cache(lambda name: DataFolder(self.root / name))

    def survey(self, pair: str) -> tuple[dict[str, Split], list[str]]:
        """The splits that can be read, and what is wrong with the others."""
        as_vatex = self.manifest is vatex.MANIFEST
        corpus = (
            vatex.Vatex(self.root, pair) if as_vatex else Corpus(self.root, pair, self.manifest)
        )
        splits, faults = {}, []
        for name in corpus.names:
            try:
                splits[name] = corpus.read(name)
            except InputError as error:
                faults.append(str(error))
        return splits, list(dict.fromkeys(faults))

    def _splits(self, pair: str) -> dict[str, Split]:
        splits, faults = self.survey(pair)
        if faults:
            raise InputError("\n".join(faults))
        return splits

    def _files(self, pair: str, name: str, kind: Kind) -> dict[str, FeatureFile]:
        files, faults = find_features(FeatureQuery(self.root, name, kind, self.splits(pair)))
        if faults:
            raise InputError("\n".join(faults))
        usual = [*CONTROLS, "resnet"]
        if not files and name != "resnet" and difflib.get_close_matches(name, usual, cutoff=0.8):
            raise unknown("value of features:", name, usual)
        return files

    def _captions(self, pair: str) -> list[tuple[int, str]]:
        """What the retriever learns from: the extra captions, or else the training sentences."""
        train = self.splits(pair)["train"]
        extra = extra_captions(self.root, train) if pair.startswith("en-") else []
        return extra or list(enumerate(train.source))

    def _held_out(self, pair: str) -> list[str]:
        """Training images that also belong to another split, and so are kept out of the pool."""
        train, *others = (set(image_names(split)) for split in self.splits(pair).values())
        return sorted(train & set().union(*others))

    def photo(self, pair: str, split: str, line: int) -> bytes | None:
        """The encoded photo of a sentence, where the folder has it. Lines count from 1."""
        text = self.splits(pair)[split]
        path = self.root / "images" / image_names(text)[line - 1]
        return path.read_bytes() if path.is_file() else None

    def pictured(self, config: Config) -> tuple["DataFolder", str]:
        """The folder and pair that a trial's images come from. A fusion may borrow another's."""
        pair, other = config.system.pair, self.manifest.retrieve_from
        if other is None or not fusion_of(config).kind.borrows_images:
            return self, pair
        source = pair.split("-")[0]
        return self._other(other), f"{source}-{source}"

    def features(self, config: Config, real: bool = False) -> FeatureSource | None:
        """What the trial is given or, with `real`, the set that a control stands in for."""
        kind = fusion_of(config).kind.reads
        if config.images is None or kind is None:
            return None
        control, name = parse_features(config.images.features)
        folder, pair = self.pictured(config)
        files, splits = folder.files(pair, name, kind), folder.splits(pair)
        return FeatureSource(None if real else control, files, splits, kind, config.system.seed)

    def training_data(self, config: Config, shared: Path = Path()) -> TrainingData:
        mask, real = read_mask(config.system.mask), self.features(config, real=True)
        return TrainingData(*self.pictured(config), mask, real, shared)

    def lack(self, config: Config) -> MissingFeatures | None:
        """Why the trial cannot run yet. A test set without features is no reason."""
        fusion = fusion_of(config).kind
        source = self.features(config, real=fusion.needs_real_features())
        if source is None or config.images is None:
            return None
        for split in ("train", "val") if fusion.own_image == "always" else ("train",):
            if not source.covers(split):
                root = self.pictured(config)[0].root
                name = parse_features(config.images.features)[1]
                return missing_features(root, name, source.kind, source.corpus[split])
        return None
