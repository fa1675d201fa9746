"""A data folder: what it holds for a given trial, and what it lacks."""

import difflib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from pathlib import Path

from mmt.backbones import backbone_of
from mmt.config import Config, TrialConfig
from mmt.data.corpus import Corpus, Split
from mmt.data.manifest import Manifest, read_manifest
from mmt.data.masking import POSITIONS, Mask, read_mask, read_positions
from mmt.data.names import MissingLanguage
from mmt.data.overlap import with_seen_rows
from mmt.data.raw_text import as_written
from mmt.data.readers import vatex
from mmt.data.readers.captions import extra_captions
from mmt.data.readers.layout import COMMUTE_IMAGES
from mmt.errors import InputError, MissingFeatures, unknown
from mmt.fusions import fusion_of
from mmt.fusions.base import objects_of
from mmt.support.files import digest
from mmt.vision.archives import InTables
from mmt.vision.feature_layouts import FeatureQuery, find_features
from mmt.vision.image_records import ImageRecord
from mmt.vision.photo_sources import PhotoSource, usual_places
from mmt.vision.photos import thumbnails
from mmt.vision.same_images import with_image_ids
from mmt.vision.sources import (
    CONTROLS,
    FeatureSource,
    no_features,
    parse_features,
)
from mmt.vision.stored import LAYERS, FeatureFile, Kind, sets_in
from mmt.vision.training_data import TrainingData


def has_any_photo(photos: PhotoSource, split: Split) -> bool:
    """Say whether the photo of at least one of a split's lines is there."""
    return bool(photos and split.images) and any(map(photos.find, split.image_names))


class DataFolder:
    """Each file is read once, so make a new one to see changes."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.whole = self  # with nothing held out of its training split
        self._is_vatex = vatex.is_vatex(self.root)
        self.manifest = read_manifest(self.root, vatex.MANIFEST if self._is_vatex else None)
        self.opened: dict[tuple[str, str, Kind], dict[str, FeatureFile]] = {}  # by `files`
        self.corpus: Callable[[str], Corpus | vatex.Vatex] = cache(self._corpus)
        self._surveyed = cache(self._survey)
        self._with_image_ids = cache(self._splits_with_image_ids)
        self.identified: Callable[[str], dict[str, Split]] = cache(self._identified)
        self.photo_source: Callable[..., PhotoSource] = cache(self._photo_source)
        self.splits: Callable[[str], dict[str, Split]] = cache(self._splits)
        self.files: Callable[[str, str, Kind], dict[str, FeatureFile]] = cache(self._files)
        self.captions: Callable[[str], list[tuple[int, str]]] = cache(self._captions)
        self.captions_digest: Callable[[str], str] = cache(lambda pair: digest(self.captions(pair)))
        self.held_out: Callable[[str], list[str]] = cache(self._held_out)
        self._as_written = cache(self._read_as_written)
        self._mask = cache(self._read_mask)
        self._other = cache(lambda name: DataFolder(self.root / name))

    def _corpus(self, pair: str) -> Corpus | vatex.Vatex:
        return (vatex.Vatex if self._is_vatex else Corpus)(self.root, pair, self.manifest)

    def manifest_of(self, pair: str) -> Manifest:
        """Return `corpus.yaml`, with what it leaves open about the text settled for this pair."""
        self.survey(pair)  # reading the text settles it
        return self.corpus(pair).manifest

    def own_pair(self, usual: str) -> str:
        """For a command that was given no pair: the usual one, or else one that the corpus has."""
        try:
            self.corpus(usual)
        except MissingLanguage as error:
            found = sorted(error.found, key=lambda language: (language != "en", len(language)))
            for pair in map("-".join, permutations(found[:3], 2)):
                with suppress(MissingLanguage):
                    self.corpus(pair)
                    return pair
            raise
        return usual

    def survey(self, pair: str) -> tuple[dict[str, Split], list[str]]:
        """The splits that can be read, and what is wrong with the others."""
        splits, faults = self._surveyed(pair)
        return splits, list(faults)

    def _survey(self, pair: str) -> tuple[dict[str, Split], list[str]]:
        corpus = self.corpus(pair)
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
        return with_seen_rows(splits)

    def text(self, config: Config) -> dict[str, Split]:
        """The splits that a trial trains and is scored on, in the form that its model reads."""
        self.check_trainable(config.system.pair)
        is_raw = backbone_of(config).kind.codec.is_raw
        splits = (self.raw_splits if is_raw else self.splits)(config.system.pair)
        fusion = fusion_of(config).kind
        if config.images and fusion.reads and fusion.own_image == "always":
            features = parse_features(config.images.features)[1]
            known = self._with_image_ids(config.system.pair, features, fusion.reads)
            splits = {
                name: split.with_image_ids(known[name].image_ids) for name, split in splits.items()
            }
        return {name: split for name, split in splits.items() if name not in self.unmasked(config)}

    def check_trainable(self, pair: str) -> None:
        if fault := self.corpus(pair).untrainable:
            raise fault

    def mask(self, config: TrialConfig) -> Mask:
        return self._mask(config.system.mask, config.system.pair)[0]

    def unmasked(self, config: TrialConfig) -> list[str]:
        """The test sets that a mask's file of positions has no lines for, which are left out."""
        return self._mask(config.system.mask, config.system.pair)[1]

    def _read_mask(self, value: str, pair: str) -> tuple[Mask, list[str]]:
        if not value.startswith(POSITIONS):
            return read_mask(value), []
        return read_positions(value, {name: s.source for name, s in self.splits(pair).items()})

    def raw_splits(self, pair: str) -> dict[str, Split]:
        """The splits as people wrote them, as far as that is known."""
        return {name: split for name, (split, _) in self._as_written(pair).items()}

    def without_raw_form(self, pair: str) -> list[str]:
        return [count for _, lacking in self._as_written(pair).values() for count in lacking]

    def _read_as_written(self, pair: str) -> dict[str, tuple[Split, list[str]]]:
        languages = pair.split("-")
        return {
            n: as_written(split, self.root, languages) for n, split in self.splits(pair).items()
        }

    def _files(self, pair: str, name: str, kind: Kind) -> dict[str, FeatureFile]:
        files, faults = find_features(FeatureQuery(self.root, name, kind, self.splits(pair)))
        if faults:
            raise InputError("\n".join(faults))
        usual = [*CONTROLS, "resnet"]
        if not files and name != "resnet" and difflib.get_close_matches(name, usual, cutoff=0.8):
            raise unknown("value of features:", name, usual)
        self.opened[pair, name, kind] = files
        return files

    def _splits_with_image_ids(self, pair: str, name: str, kind: Kind) -> dict[str, Split]:
        return with_image_ids(self.splits(pair), self.files(pair, name, kind))

    def _identified(self, pair: str) -> dict[str, Split]:
        """Return the splits with their images told apart, for what all trials must agree on.

        The first usable set of features decides, so that a further set changes no stored trial.
        """
        first = self._first_feature_set(pair)
        return self._with_image_ids(pair, *first) if first else self.splits(pair)

    def _first_feature_set(self, pair: str) -> tuple[str, Kind] | None:
        """Return the name and the kind of the first set of features that is usable, if any."""
        for name, kind in product(sets_in(self.root), LAYERS):
            with suppress(InputError):  # the trials that read this set are told of its fault
                if self.files(pair, name, kind):
                    return name, kind
        return None

    def without_images(self, pair: str) -> set[str]:
        """Name the splits that have no images although training has, so that no verdict uses them.

        The first usable set of features decides, or before there is one, the photos.
        """
        splits = self.splits(pair)
        if first := self._first_feature_set(pair):
            return splits.keys() - self.files(pair, *first).keys()
        try:
            photos = self.photo_source(pair)
            lacking = {name for name, split in splits.items() if not has_any_photo(photos, split)}
        except InputError:  # the trials that need the photos are told of their fault
            return set()
        return set() if "train" in lacking else lacking

    def _captions(self, pair: str) -> list[tuple[int, str]]:
        """What the retriever learns from: the extra captions, or else the training sentences."""
        train = self.splits(pair)["train"]
        extra = extra_captions(self.root, train) if pair.startswith("en-") else []
        return extra or list(enumerate(train.source))

    def _held_out(self, pair: str) -> list[str]:
        """Training images that also belong to another split, and so are kept out of the pool."""
        train, *others = self.identified(pair).values()
        elsewhere = {image for split in others for image in split.image_ids}
        lines = zip(train.image_names, train.image_ids, strict=True)
        return sorted({name for name, image in lines if image in elsewhere})

    def _photo_source(self, pair: str | None, record_places: tuple[str, ...] = ()) -> PhotoSource:
        """The photos that the corpus names or holds; else those of a record; else the usual."""
        if self.manifest.photos:
            return PhotoSource.at(
                [self.root / Path(place).expanduser() for place in self.manifest.photos]
            )
        corpus = pair and self.corpus(pair)
        if isinstance(corpus, Corpus) and corpus.tables.embedded.columns:
            return PhotoSource([InTables(corpus.tables.embedded)])
        recorded = [Path(place) for place in record_places if Path(place).exists()]
        is_of_a_pair = (self.root / COMMUTE_IMAGES).is_file()  # all pairs share the photos above
        above = usual_places(self.root.parent) if is_of_a_pair else []
        return PhotoSource.at(recorded or usual_places(self.root) or above)

    def changed_photos(self, pair: str, record: ImageRecord) -> list[str]:
        """The images of a file of features whose photo is now another."""
        photo_source = self.photo_source(pair, tuple(record.places))
        return record.changed(photo_source.hashes(record.images)) if photo_source else []

    def thumbnails(self, pair: str, split: str) -> list[bytes]:
        """A small JPEG of each line's photo, empty where there is none. [] without any photos."""
        images = self.splits(pair)[split].images
        records = (f.record for files in self.opened.values() for f in files.values() if f.record)
        places = next((tuple(record.places) for record in records), ())
        try:
            source = self.photo_source(pair, places)
            return thumbnails(source, images) if source and images else []
        except (InputError, OSError):
            return []

    def pictured(self, config: Config) -> tuple["DataFolder", str]:
        """The folder and pair that a trial's images come from. A fusion may borrow another's."""
        pair, other = config.system.pair, self.manifest.retrieve_from
        if other is None or not fusion_of(config).kind.borrows_images:
            return self, pair
        source = pair.split("-")[0]
        return self._other(other), f"{source}-{source}"

    def features(self, config: Config, real: bool = False) -> FeatureSource | None:
        """What the trial is given or, with `real`, the set that a control stands in for."""
        fusion = fusion_of(config).kind
        if config.images is None or fusion.reads is None:
            return None
        control, name = parse_features(config.images.features)
        (folder, pair), control = self.pictured(config), None if real else control

        def source(name: str, kind: Kind) -> FeatureSource:
            files, splits = folder.files(pair, name, kind), folder._with_image_ids(pair, name, kind)
            return FeatureSource(control, files, splits, kind, config.system.seed)

        own = source(name, fusion.reads)
        if not fusion.reads_classes:
            return own
        objects = source(objects_of(config.fusion), "objects")
        for file in (entry for entry in objects.files.values() if not entry.bank().classes):
            raise InputError(
                f"{config.system.fusion} needs the classes of the objects, and their names in "
                f"classes.txt. {file.path} comes without one or the other."
            )
        # One shuffle must give a sentence the regions and the objects of one other image.
        objects = replace(objects, corpus=own.corpus)
        return own if fusion.reads == "objects" else replace(own, objects=objects)

    def training_data(self, config: Config, shared: Path = Path()) -> TrainingData:
        mask, real = self.mask(config), self.features(config, real=True)
        return TrainingData(*self.pictured(config), mask, real, shared)

    def missing_features(self, config: Config) -> MissingFeatures | None:
        """Why the trial cannot run yet. A test set without features is no reason."""
        fusion = fusion_of(config).kind
        if fusion.reads:
            self.check_trainable(config.system.pair)
        source = self.features(config, real=fusion.needs_real_features())
        if source is None or config.images is None:
            return None
        for split in ("train", "val") if fusion.own_image == "always" else ("train",):
            if not source.covers(split):
                root = self.pictured(config)[0].root
                name = parse_features(config.images.features)[1]
                if source.objects and source.has_own(split):
                    source, name = source.objects, objects_of(config.fusion)
                return no_features(root, name, source.kind, source.corpus[split])
        return None
