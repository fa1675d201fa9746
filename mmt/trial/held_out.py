"""Holding a fixed part of the training set out, as one more test set."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache

from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.overlap import with_seen_rows
from mmt.errors import InputError, MissingFeatures
from mmt.store.records import HELD_OUT_SET
from mmt.support.files import digest
from mmt.trial.data_folder import DataFolder
from mmt.vision.stored import FeatureFile, Kind

MOST_SHARE = 0.2  # of the training sentences


@lru_cache(maxsize=8)
def with_test_sentences(data: DataFolder, wanted: int) -> DataFolder:
    """The folder as a trial with this `min_test_sentences` sees it."""
    return HeldOutFolder(data.whole, wanted) if wanted else data.whole


def held_out_rows(splits: dict[str, Split], wanted: int) -> list[int]:
    """The training rows that bring the test sets up to `wanted` sentences, whole images at a time.

    Images are taken in the order of their names' hashes, so no seed or pair changes the choice.
    """
    if "train" not in splits:
        return []
    tests = (split for name, split in splits.items() if name not in ("train", "val"))
    lacking = wanted - sum(len(split) for split in tests if split.target)
    most = MOST_SHARE * len(splits["train"])
    by_image = defaultdict(list)
    for row, image in enumerate(splits["train"].image_ids):
        by_image[image].append(row)
    rows: list[int] = []
    for image in sorted(by_image, key=digest):
        if len(rows) >= lacking or len(rows) + len(by_image[image]) > most:
            break
        rows += by_image[image]
    has_wrong_images = len({splits["train"].image_ids[row] for row in rows}) > 1
    return sorted(rows) if has_wrong_images else []


class HeldOutFolder(DataFolder):
    """Whatever learns from the training split, such as subwords and retrievers, gets the rest."""

    def __init__(self, whole: DataFolder, wanted: int) -> None:
        super().__init__(whole.root)
        self.whole, self._wanted = whole, wanted
        self.corpus, self._surveyed, self._mask = whole.corpus, whole._surveyed, whole._mask
        self.opened = whole.opened
        self._parts: Callable[[str], dict[str, list[int]]] = cache(self._part_rows)

    def _part_rows(self, pair: str) -> dict[str, list[int]]:
        """The training rows that stay and those that go, by split. Empty if none go."""
        splits = self.whole.identified(pair)
        unjudged = self.whole.without_images(pair)
        judged = {name: split for name, split in splits.items() if name not in unjudged}
        if not (held := held_out_rows(judged, self._wanted)):
            return {}
        if HELD_OUT_SET in splits:
            raise InputError(
                f"min_test_sentences needs the name {HELD_OUT_SET}, which a split has."
            )
        return {"train": sorted(set(range(len(splits["train"]))) - set(held)), HELD_OUT_SET: held}

    def _parted(self, splits: dict[str, Split], pair: str) -> dict[str, Split]:
        parts = self._parts(pair).items()
        return splits | {name: splits["train"].taken(rows, name) for name, rows in parts}

    def _splits(self, pair: str) -> dict[str, Split]:
        return with_seen_rows(self._parted(self.whole.splits(pair), pair))

    def raw_splits(self, pair: str) -> dict[str, Split]:
        return self._parted(self.whole.raw_splits(pair), pair)

    def without_raw_form(self, pair: str) -> list[str]:
        return self.whole.without_raw_form(pair)

    def _files(self, pair: str, name: str, kind: Kind) -> dict[str, FeatureFile]:
        files, parts = self.whole.files(pair, name, kind), self._parts(pair)
        if "train" not in files or not parts:
            return files
        images = self.whole._with_image_ids(pair, name, kind)["train"].image_ids
        staying, going = ({images[row] for row in rows} for rows in parts.values())
        if staying & going:
            raise InputError(
                f"{files['train'].path} has equal rows for images that the corpus's other features "
                "tell apart, so whole images cannot be held out. Put this set in a data folder of "
                "its own, or set min_test_sentences=0."
            )
        return files | {split: files["train"].taken(rows) for split, rows in parts.items()}

    def missing_features(self, config: Config) -> MissingFeatures | None:
        return self.whole.missing_features(config)
