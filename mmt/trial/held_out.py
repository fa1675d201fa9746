"""Holds a fixed part of the training set out, as one more test set.

A few hundred test sentences are too few to tell whether a model gains from its images. The setting
`min_test_sentences` makes up the rest from training, as the split `held_out`, and nothing learns
from those lines. Every training run, or *trial*, gets its data folder through
`with_test_sentences`. A *pair* is two languages, and an *image id* is shared by the lines that show
the same image.
"""

from collections import defaultdict
from functools import cache, lru_cache

from mmt.config import Config
from mmt.data.overlap import with_seen_rows
from mmt.data.split import Split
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

    Fewer rows are chosen if more would exceed `MOST_SHARE` of the training set. None is chosen if
    the test sets are large enough, or if the rows would all show one image.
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
        self._rows_by_split = cache(self._divide_training_rows)
        # What does not depend on the division is shared, so that no file is read twice.
        self.corpus = whole.corpus
        self.opened = whole.opened
        self._surveyed = whole._surveyed
        self._mask = whole._mask

    def _divide_training_rows(self, pair: str) -> dict[str, list[int]]:
        """Return the rows of the whole training split that `train` and `held_out` each get.

        The dict is empty if the test sets are large enough as they are.
        """
        splits = self.whole.splits_with_image_ids(pair)  # with their image ids
        without_images = self.whole.without_images(pair)
        with_images = {name: split for name, split in splits.items() if name not in without_images}
        going = held_out_rows(with_images, self._wanted)
        if not going:
            return {}
        if HELD_OUT_SET in splits:
            raise InputError(
                f"min_test_sentences needs the name {HELD_OUT_SET}, which a split has."
            )
        staying = sorted(set(range(len(splits["train"]))) - set(going))
        return {"train": staying, HELD_OUT_SET: going}

    def _with_held_out(self, whole_splits: dict[str, Split], pair: str) -> dict[str, Split]:
        """Return these splits with their training split divided into `train` and `held_out`."""
        splits = dict(whole_splits)
        for name, rows in self._rows_by_split(pair).items():
            splits[name] = whole_splits["train"].taken(rows, name)
        return splits

    def _splits(self, pair: str) -> dict[str, Split]:
        """Return the divided splits, in place of those that `DataFolder` reads.

        The lines whose source is also in training are marked anew, since `train` has changed.
        """
        return with_seen_rows(self._with_held_out(self.whole.splits(pair), pair))

    def raw_splits(self, pair: str) -> dict[str, Split]:
        """Return the cased, untokenised splits, divided by the same rows as the tokenised ones.

        Without this override, a pretrained model, which reads such raw text, would train on the
        held-out lines.
        """
        return self._with_held_out(self.whole.raw_splits(pair), pair)

    def without_raw_form(self, pair: str) -> list[str]:
        """Count the lines that exist only tokenised, as the corpus's own files have them."""
        return self.whole.without_raw_form(pair)

    def _files(self, pair: str, name: str, kind: Kind) -> dict[str, FeatureFile]:
        """Return a set of features by split, with the training file divided as the text is.

        A set in which a held-out image equals one that stays in training is refused.
        """
        files = self.whole.files(pair, name, kind)
        rows_by_split = self._rows_by_split(pair)
        if "train" not in files or not rows_by_split:
            return files

        # The corpus's first set of features chose the rows, and this one may disagree with it.
        images = self.whole._with_image_ids(pair, name, kind)["train"].image_ids
        staying = {images[row] for row in rows_by_split["train"]}
        going = {images[row] for row in rows_by_split[HELD_OUT_SET]}
        if staying & going:
            raise InputError(
                f"{files['train'].path} has equal rows for images that the corpus's other features "
                "tell apart, so whole images cannot be held out. Put this set in a data folder of "
                "its own, or set min_test_sentences=0."
            )
        return files | {split: files["train"].taken(rows) for split, rows in rows_by_split.items()}

    def missing_features(self, config: Config) -> MissingFeatures | None:
        """Ask the undivided folder what is missing, so that the message gives the real sizes."""
        return self.whole.missing_features(config)
