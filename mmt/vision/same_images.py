"""Works out which lines have the same image, whatever it is called and whichever split it is in.

A split is a training, validation or test set. Two lines have the same image if they agree in its
name, in the bytes of its photo, or in its row of features. A photo that was resized or compressed
again is another image.

The answer matters wherever lines are treated by their image. A copy of a sentence's own image must
not serve as its wrong image, copies must get the same noise, and the bootstrap must resample their
lines together.
"""

from collections.abc import Mapping, Sequence

from mmt.data.names import image_name
from mmt.data.split import Split
from mmt.vision.stored import FeatureFile


class _LineGroups:
    """Groups of lines that can be merged (a union-find). A group is known by its first line."""

    def __init__(self, line_count: int) -> None:
        # Each line points to an earlier one of its group, and the first points to itself.
        self._earlier = list(range(line_count))

    def first_line(self, line: int) -> int:
        """Return the first line of the group that this line is in."""
        while self._earlier[line] != line:
            self._earlier[line] = self._earlier[self._earlier[line]]  # this keeps the chains short
            line = self._earlier[line]
        return line

    def merge(self, line: int, other_line: int) -> None:
        """Make one group of the groups of these two lines."""
        first, second = sorted([self.first_line(line), self.first_line(other_line)])
        self._earlier[second] = first


def names_by_content(names: Sequence[str], *hashes: Sequence[str]) -> list[str]:
    """Give each line the name of the first line that has the same image.

    Each of `hashes` has one kind of hash for every line, which is empty where it is not known.
    """
    groups = _LineGroups(len(names))
    for identifiers in (names, *hashes):
        first_line_with: dict[str, int] = {}
        for line, identifier in enumerate(identifiers):
            if identifier:
                groups.merge(line, first_line_with.setdefault(identifier, line))
    return [names[groups.first_line(line)] for line in range(len(names))]


def with_image_ids(splits: dict[str, Split], files: Mapping[str, FeatureFile]) -> dict[str, Split]:
    """Return the splits with `image_ids` that are equal wherever two lines have the same image.

    `files` has the features of each split, all from one network. The images of a split that has no
    file there are compared by their names alone.
    """
    names: list[str] = []
    photo_hashes: list[str] = []
    row_hashes: list[str] = []
    for split in splits.values():
        file = files.get(split.name)
        names += split.image_names
        photo_hashes += _recorded_photo_hashes(split, file)
        row_hashes += file.row_hashes if file else [""] * len(split)
    ids = names_by_content(names, photo_hashes, row_hashes)

    identified = {}
    start = 0
    for name, split in splits.items():
        end = start + len(split)
        identified[name] = split.with_image_ids(ids[start:end])
        start = end
    return identified


def _recorded_photo_hashes(split: Split, file: FeatureFile | None) -> list[str]:
    """Return the hash of each line's photo where `mmt features` recorded it, and otherwise "".

    Comparing rows of features would miss some copies of a photo, since a network rounds
    differently in batches of different sizes.
    """
    if file is None or file.record is None:
        return [""] * len(split)
    hash_by_name = {}
    for line, photo_hash in zip(file.record.images, file.record.photos, strict=True):
        hash_by_name[image_name(line)] = photo_hash
    return [hash_by_name.get(name, "") for name in split.image_names]
