"""Holding a fixed part of the training set out, as one more test set.

A few hundred test sentences are too few for a verdict. The key `min_test_sentences` makes up the
rest from training, as the split `held_out`, and nothing learns from those lines.
"""

from collections import defaultdict
from functools import cache, lru_cache

from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.overlap import with_seen_rows
from mmt.errors import InputError, MissingFeatures
from mmt.store.records import HELD_OUT_SET
from mmt.support.files import digest
from mmt.trial.data_folder import DataFolder
from mmt.vision.stored import FeatureFile, Kind

MOST_SHARE = 0.2  # of the training sentences, that may be held out


@lru_cache(maxsize=8)  # so that the trials of a space share one folder, and read each file once
def with_test_sentences(data: DataFolder, wanted: int) -> DataFolder:
    """Return the data folder as a trial with this `min_test_sentences` sees it."""
    return HeldOutFolder(data.whole, wanted) if wanted else data.whole


def held_out_rows(splits: dict[str, Split], wanted: int) -> list[int]:
    """Choose the training rows that bring the test sets up to `wanted` sentences.

    All the sentences of an image go together, or a model would know the image from training.
    Images are taken in the order of their names' hashes, so no seed or pair changes the choice.
    """
    if "train" not in splits:
        return []
    train = splits["train"]
    lacking = wanted
    for name, split in splits.items():
        if name not in ("train", "val") and split.target:
            lacking -= len(split)

    rows_of_image = defaultdict(list)
    for row, image in enumerate(train.image_ids):
        rows_of_image[image].append(row)
    rows: list[int] = []
    for image in sorted(rows_of_image, key=digest):
        would_be_too_many = len(rows) + len(rows_of_image[image]) > MOST_SHARE * len(train)
        if len(rows) >= lacking or would_be_too_many:
            break
        rows += rows_of_image[image]

    # A test set of one image has no wrong image to give its sentences.
    images = {train.image_ids[row] for row in rows}
    return sorted(rows) if len(images) > 1 else []


class HeldOutFolder(DataFolder):
    """A data folder whose training split has lost some lines to the test set `held_out`.

    Whatever learns from the training split, such as subwords and retrievers, sees only the rest.
    """

    def __init__(self, whole: DataFolder, wanted: int) -> None:
        super().__init__(whole.root)
        self.whole = whole
        self._wanted = wanted
        self._parts = cache(self._part_rows)
        # What does not depend on the parting is shared, so that no file is read twice.
        self.corpus = whole.corpus
        self.opened = whole.opened
        self._surveyed = whole._surveyed
        self._mask = whole._mask

    def _part_rows(self, pair: str) -> dict[str, list[int]]:
        """Return the rows of the whole training split that `train` and `held_out` each get.

        The dict is empty if the test sets are large enough as they are.
        """
        splits = self.whole.identified(pair)
        unjudged = self.whole.without_images(pair)
        judged = {name: split for name, split in splits.items() if name not in unjudged}
        going = held_out_rows(judged, self._wanted)
        if not going:
            return {}
        if HELD_OUT_SET in splits:
            raise InputError(
                f"min_test_sentences needs the name {HELD_OUT_SET}, which a split has."
            )
        staying = sorted(set(range(len(splits["train"]))) - set(going))
        return {"train": staying, HELD_OUT_SET: going}

    def _parted(self, whole_splits: dict[str, Split], pair: str) -> dict[str, Split]:
        """Return these splits with their training split parted into `train` and `held_out`."""
        splits = dict(whole_splits)
        for name, rows in self._parts(pair).items():
            splits[name] = whole_splits["train"].taken(rows, name)
        return splits

    def _splits(self, pair: str) -> dict[str, Split]:
        return with_seen_rows(self._parted(self.whole.splits(pair), pair))

    def raw_splits(self, pair: str) -> dict[str, Split]:
        return self._parted(self.whole.raw_splits(pair), pair)

    def without_raw_form(self, pair: str) -> list[str]:
        return self.whole.without_raw_form(pair)

    def _files(self, pair: str, name: str, kind: Kind) -> dict[str, FeatureFile]:
        """Return a set's files, with the rows of the training file parted as the text is."""
        files = self.whole.files(pair, name, kind)
        parts = self._parts(pair)
        if "train" not in files or not parts:
            return files

        # The corpus's first set of features chose the rows, and this one may disagree with it.
        images = self.whole._with_image_ids(pair, name, kind)["train"].image_ids
        staying = {images[row] for row in parts["train"]}
        going = {images[row] for row in parts[HELD_OUT_SET]}
        if staying & going:
            raise InputError(
                f"{files['train'].path} has equal rows for images that the corpus's other features "
                "tell apart, so whole images cannot be held out. Put this set in a data folder of "
                "its own, or set min_test_sentences=0."
            )
        return files | {split: files["train"].taken(rows) for split, rows in parts.items()}

    def missing_features(self, config: Config) -> MissingFeatures | None:
        return self.whole.missing_features(config)  # so the message gives the files' real sizes
