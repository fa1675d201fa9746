"""A data folder: the text, features and photos that it holds for a trial, and what it lacks.

A *trial* is one run of one system. Trials read all their data through one `DataFolder`, which
remembers what it has read. A *pair* is two languages, such as `en-de`. *Raw* text is cased and
untokenised. A *mask* hides source words. The *manifest* is the folder's `corpus.yaml`.

A *set* of image features has a name, such as `resnet`, and a *kind*: pooled, regions or objects. A
*fusion* is the part of a model that reads them. A *control* is noise or shuffled images that a
trial is given in place of the real ones. Lines with the same *image id* show the same image, even
under different names.
"""

import difflib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from pathlib import Path

from mmt.backbones import backbone_of
from mmt.config import Config, TrialConfig
from mmt.data.corpus import Corpus
from mmt.data.manifest import Manifest, read_manifest
from mmt.data.masking import POSITIONS, Mask, read_mask, read_positions
from mmt.data.names import MissingLanguage
from mmt.data.overlap import with_seen_rows
from mmt.data.raw_text import as_written
from mmt.data.readers import vatex
from mmt.data.readers.captions import extra_captions
from mmt.data.readers.layout import COMMUTE_IMAGES
from mmt.data.split import Split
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

MOST_LANGUAGES_TRIED = 3  # when looking for a pair that the corpus has
TYPO_SIMILARITY = 0.8  # from which an absent set's name is taken for a misspelt usual one


def has_any_photo(photos: PhotoSource, split: Split) -> bool:
    """Say whether the photo of at least one of a split's lines is there."""
    return bool(photos and split.images) and any(map(photos.find, split.image_names))


class DataFolder:
    """A corpus with its images. Each file is read once, so make a new one to see changes."""

    def __init__(self, root: Path) -> None:
        """Read the manifest, and set up the cached readers. No text or feature is read yet."""
        self.root = root.expanduser().resolve()
        self.whole = self  # the same folder with nothing held out of its training split
        self._is_vatex = vatex.is_vatex(self.root)
        self.manifest = read_manifest(self.root, vatex.MANIFEST if self._is_vatex else None)
        # Each set of features that `files` has found, by its pair, its name and its kind.
        self.opened: dict[tuple[str, str, Kind], dict[str, FeatureFile]] = {}

        # Each of these is a method below, with a cache that lives only as long as this folder. So
        # callers use `splits`, for example, and never `_splits` itself.
        self.corpus: Callable[[str], Corpus | vatex.Vatex] = cache(self._corpus)
        self.splits: Callable[[str], dict[str, Split]] = cache(self._splits)
        self.splits_with_image_ids: Callable[[str], dict[str, Split]] = cache(
            self._splits_with_image_ids
        )
        self.files: Callable[[str, str, Kind], dict[str, FeatureFile]] = cache(self._files)
        self.photo_source: Callable[..., PhotoSource] = cache(self._photo_source)
        self.captions: Callable[[str], list[tuple[int, str]]] = cache(self._captions)
        self.captions_digest: Callable[[str], str] = cache(self._captions_digest)
        self.held_out: Callable[[str], list[str]] = cache(self._held_out)
        self._surveyed = cache(self._survey)
        self._with_image_ids = cache(self._splits_by_feature_set)
        self._as_written = cache(self._read_as_written)
        self._mask = cache(self._read_mask)
        self._other = cache(self._other_folder)

    # Text

    def _corpus(self, pair: str) -> Corpus | vatex.Vatex:
        """Find the files that hold a pair's text."""
        if self._is_vatex:
            return vatex.Vatex(self.root, pair, self.manifest)
        return Corpus(self.root, pair, self.manifest)

    def manifest_of(self, pair: str) -> Manifest:
        """Return `corpus.yaml`, with what it leaves open about the text settled for this pair."""
        self.survey(pair)  # reading the text settles it
        return self.corpus(pair).manifest

    def own_pair(self, usual: str) -> str:
        """Choose a pair for a command that was given none.

        That is the default pair, `usual`, if the corpus has it, and otherwise the likeliest pair
        among the corpus's languages. A corpus in which no pair is found is refused.
        """
        try:
            self.corpus(usual)
        except MissingLanguage as error:
            # English is the likeliest source, and a short name the likeliest to be a language.
            languages = sorted(error.found, key=lambda language: (language != "en", len(language)))
            for source, target in permutations(languages[:MOST_LANGUAGES_TRIED], 2):
                pair = f"{source}-{target}"
                with suppress(MissingLanguage):
                    self.corpus(pair)
                    return pair
            raise
        return usual

    def survey(self, pair: str) -> tuple[dict[str, Split], list[str]]:
        """Return the splits that can be read, and the faults of those that cannot."""
        splits, faults = self._surveyed(pair)
        return splits, list(faults)  # a copy, since `mmt check` adds to it

    def _survey(self, pair: str) -> tuple[dict[str, Split], list[str]]:
        """Read every split, going on after a fault so that the user is told of all at once."""
        corpus = self.corpus(pair)
        splits = {}
        faults = []
        for name in corpus.names:
            try:
                splits[name] = corpus.read(name)
            except InputError as error:
                faults.append(str(error))
        return splits, list(dict.fromkeys(faults))

    def _splits(self, pair: str) -> dict[str, Split]:
        """Return every split, with the lines marked that training has too. Refuse any fault."""
        splits, faults = self.survey(pair)
        if faults:
            raise InputError("\n".join(faults))
        return with_seen_rows(splits)

    def text(self, config: Config) -> dict[str, Split]:
        """Return the splits that a trial trains and is scored on, in the form its model reads.

        A pretrained model gets raw text. A test set that the mask does not cover is left out.
        """
        pair = config.system.pair
        self.check_trainable(pair)
        reads_raw_text = backbone_of(config).kind.codec.is_raw
        splits = dict(self.raw_splits(pair) if reads_raw_text else self.splits(pair))

        fusion = fusion_of(config).kind
        if config.images and fusion.reads and fusion.own_image == "always":
            # The trial's own features tell which of its lines have the same image.
            _, feature_set = parse_features(config.images.features)
            identified = self._with_image_ids(pair, feature_set, fusion.reads)
            for name, split in splits.items():
                splits[name] = split.with_image_ids(identified[name].image_ids)
        left_out = self.unmasked(config)
        return {name: split for name, split in splits.items() if name not in left_out}

    def check_trainable(self, pair: str) -> None:
        """Refuse a corpus that can only be audited, such as one with no training split."""
        if fault := self.corpus(pair).untrainable:
            raise fault

    def mask(self, config: TrialConfig) -> Mask:
        """Return the mask that hides a trial's source words."""
        mask, _ = self._mask(config.system.mask, config.system.pair)
        return mask

    def unmasked(self, config: TrialConfig) -> list[str]:
        """Name the test sets that a mask's file of positions lacks, and which are left out."""
        _, uncovered_splits = self._mask(config.system.mask, config.system.pair)
        return uncovered_splits

    def _read_mask(self, value: str, pair: str) -> tuple[Mask, list[str]]:
        """Return the mask that a value of `mask` names, and the splits that it does not cover."""
        if not value.startswith(POSITIONS):
            return read_mask(value), []
        sources = {name: split.source for name, split in self.splits(pair).items()}
        return read_positions(value, sources)

    def raw_splits(self, pair: str) -> dict[str, Split]:
        """Return the splits as people wrote them, cased and untokenised, where that is known."""
        return {name: split for name, (split, _) in self._as_written(pair).items()}

    def without_raw_form(self, pair: str) -> list[str]:
        """Count the lines whose raw form is unknown, in phrases such as `12 in train.de`.

        The phrases go into a warning for the systems that read raw text.
        """
        phrases = []
        for _, lacking in self._as_written(pair).values():
            phrases += lacking
        return phrases

    def _read_as_written(self, pair: str) -> dict[str, tuple[Split, list[str]]]:
        """Return each split's raw form, with the counts of its lines that have none."""
        languages = pair.split("-")
        splits = self.splits(pair)
        return {name: as_written(split, self.root, languages) for name, split in splits.items()}

    # Which lines have which images

    def _files(self, pair: str, name: str, kind: Kind) -> dict[str, FeatureFile]:
        """Find a set's file for each split that has one. The dict is empty if the set is absent.

        Faulty files are refused. So is an absent set whose name looks like a misspelt usual one,
        since a trial would otherwise wait for features that the user never meant.
        """
        files, faults = find_features(FeatureQuery(self.root, name, kind, self.splits(pair)))
        if faults:
            raise InputError("\n".join(faults))
        usual_names = [*CONTROLS, "resnet"]
        is_near_a_usual_name = difflib.get_close_matches(name, usual_names, cutoff=TYPO_SIMILARITY)
        if not files and name != "resnet" and is_near_a_usual_name:
            raise unknown("value of features:", name, usual_names)
        self.opened[pair, name, kind] = files
        return files

    def _splits_by_feature_set(self, pair: str, name: str, kind: Kind) -> dict[str, Split]:
        """Return the splits, knowing from this set of features which lines share an image."""
        return with_image_ids(self.splits(pair), self.files(pair, name, kind))

    def _splits_with_image_ids(self, pair: str) -> dict[str, Split]:
        """Return the splits with their image ids, as all trials on this corpus must see them.

        These ids decide, for example, which images are held out of training. The first usable set
        of features gives them, so that adding a further set changes no stored trial. Without any
        features, the splits are returned as they are.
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
        """Name the splits that have no images although training has.

        No comparison of systems can use them, so they do not count towards `min_test_sentences`.
        The first usable set of features decides or, before there is one, the photos do.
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

    # For fusions that retrieve images from the training set

    def _captions(self, pair: str) -> list[tuple[int, str]]:
        """List the captions from which a retriever learns to find a sentence's images.

        Each comes with its image's row in the training split. They are Multi30k's further English
        captions, or else the training sentences themselves.
        """
        train = self.splits(pair)["train"]
        extra = extra_captions(self.root, train) if pair.startswith("en-") else []
        return extra or list(enumerate(train.source))

    def _captions_digest(self, pair: str) -> str:
        return digest(self.captions(pair))

    def _held_out(self, pair: str) -> list[str]:
        """Name the training images that another split has too, which must not be retrieved."""
        train, *other_splits = self.splits_with_image_ids(pair).values()
        elsewhere = set()
        for split in other_splits:
            elsewhere.update(split.image_ids)
        lines = zip(train.image_names, train.image_ids, strict=True)
        return sorted({name for name, image in lines if image in elsewhere})

    def pictured(self, config: Config) -> tuple["DataFolder", str]:
        """Return the folder and the pair that a trial's images come from.

        That is this folder, unless the fusion retrieves images and `corpus.yaml` names another.
        """
        pair = config.system.pair
        other = self.manifest.retrieve_from
        if other is None or not fusion_of(config).kind.borrows_images:
            return self, pair
        source = pair.split("-")[0]
        return self._other(other), f"{source}-{source}"  # it need not have our target language

    def _other_folder(self, relative_path: str) -> "DataFolder":
        return DataFolder(self.root / relative_path)

    # Photos

    def _photo_source(self, pair: str | None, record_places: tuple[str, ...] = ()) -> PhotoSource:
        """Find the corpus's photos. The source is empty, and false, if there are none.

        `record_places` are where they were when some features were extracted from them.
        """
        if self.manifest.photos:
            named = [self.root / Path(place).expanduser() for place in self.manifest.photos]
            return PhotoSource.at(named)
        corpus = self.corpus(pair) if pair else None
        if isinstance(corpus, Corpus) and corpus.tables.embedded.columns:
            return PhotoSource([InTables(corpus.tables.embedded)])

        places = [Path(place) for place in record_places if Path(place).exists()]
        if not places:
            places = usual_places(self.root)
        if not places and (self.root / COMMUTE_IMAGES).is_file():
            places = usual_places(self.root.parent)  # CoMMuTE's pairs share one folder of photos
        return PhotoSource.at(places)

    def changed_photos(self, pair: str, record: ImageRecord) -> list[str]:
        """Name the images whose photo has changed since the features of this record were made.

        Such features are stale, and `inputs.py` refuses them. Without photos, the list is empty.
        """
        photo_source = self.photo_source(pair, tuple(record.places))
        if not photo_source:
            return []
        return record.changed(photo_source.hashes(record.images))

    def thumbnails(self, pair: str, split: str) -> list[bytes]:
        """Return a small JPEG of each line's photo, for the report.

        A line without a photo has empty bytes, and a split without any has an empty list.
        """
        images = self.splits(pair)[split].images
        try:
            source = self.photo_source(pair, self._recorded_places())
            return thumbnails(source, images) if source and images else []
        except (InputError, OSError):
            return []

    def _recorded_places(self) -> tuple[str, ...]:
        """Return where the photos were when the first of the opened features were extracted.

        The report can then show photos that lie outside the data folder. The tuple is empty if no
        opened file has such a record.
        """
        for files in self.opened.values():
            for file in files.values():
                if file.record:
                    return tuple(file.record.places)
        return ()

    # A trial's features

    def features(self, config: Config, real: bool = False) -> FeatureSource | None:
        """Return the features that a trial is given, or None if it reads none.

        With `real`, a trial that has a control gets the real set that the control stands in for.
        """
        fusion = fusion_of(config).kind
        if config.images is None or fusion.reads is None:
            return None
        control, set_name = parse_features(config.images.features)
        if real:
            control = None
        folder, pair = self.pictured(config)

        def source_of(name: str, kind: Kind) -> FeatureSource:
            files = folder.files(pair, name, kind)
            splits = folder._with_image_ids(pair, name, kind)
            return FeatureSource(control, files, splits, kind, config.system.seed)

        features = source_of(set_name, fusion.reads)
        if not fusion.reads_classes:
            return features
        objects = source_of(objects_of(config.fusion), "objects")
        for file in objects.files.values():
            if not file.bank().classes:
                raise InputError(
                    f"{config.system.fusion} needs the classes of the objects, and their names in "
                    f"classes.txt. {file.path} comes without one or the other."
                )
        if fusion.reads == "objects":
            return features
        # One shuffle must give a sentence the regions and the objects of one other image.
        return replace(features, objects=replace(objects, corpus=features.corpus))

    def training_data(self, config: Config, shared: Path = Path()) -> TrainingData:
        """Gather the data from which a fusion prepares itself, as by training a retriever.

        `shared` is the folder that stores such work for all trials.
        """
        mask = self.mask(config)
        real_features = self.features(config, real=True)
        folder, pair = self.pictured(config)
        return TrainingData(folder, pair, mask, real_features, shared)

    def missing_features(self, config: Config) -> MissingFeatures | None:
        """Return the error that says which features a trial waits for, or None if it can run.

        A test set without features is no reason to wait. It is left untranslated.
        """
        fusion = fusion_of(config).kind
        if fusion.reads:
            self.check_trainable(config.system.pair)
        source = self.features(config, real=fusion.needs_real_features())
        if source is None or config.images is None:
            return None

        needed_splits = ("train", "val") if fusion.own_image == "always" else ("train",)
        for split in needed_splits:
            if source.covers(split):
                continue
            folder, _ = self.pictured(config)
            _, name = parse_features(config.images.features)
            if source.objects and source.has_own(split):  # only its detected objects are absent
                source = source.objects
                name = objects_of(config.fusion)
            return no_features(folder.root, name, source.kind, source.corpus[split])
        return None
