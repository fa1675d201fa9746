"""Which lines have the same image, whatever it is called and whichever split it is in.

Two lines have the same image if they agree in its name, in the bytes of its photo, or in its row
of features. Holding out, noise, shuffles and resampling all take their answer from here. A photo
that was resized or compressed again is another image.
"""

from collections.abc import Hashable, Mapping, Sequence

from mmt.data.corpus import Split
from mmt.data.names import image_name
from mmt.vision.stored import FeatureFile


def names_by_content(names: Sequence[str], *hashes: Sequence[str]) -> list[str]:
    """Give each line the name of the first line that has the same image.

    Each of `hashes` has one kind of hash for every line, which is empty where it is not known.
    """
    earlier = list(range(len(names)))  # a line with the same image; the first points to itself

    def first_line(line: int) -> int:
        while earlier[line] != line:
            earlier[line] = earlier[earlier[line]]  # which keeps the chains short
            line = earlier[line]
        return line

    for signs in (names, *hashes):
        line_with: dict[Hashable, int] = {}
        for line, sign in enumerate(signs):
            if sign:
                other = line_with.setdefault(sign, line)
                first, second = sorted([first_line(other), first_line(line)])
                earlier[second] = first
    return [names[first_line(line)] for line in range(len(names))]


def with_image_ids(splits: dict[str, Split], files: Mapping[str, FeatureFile]) -> dict[str, Split]:
    """Return the splits with their images told apart by one set of features, given by split."""
    names, photo_hashes, row_hashes = list[str](), list[str](), list[str]()
    for split in splits.values():
        file = files.get(split.name)
        names += split.image_names
        photo_hashes += _recorded_photo_hashes(split, file)
        row_hashes += file.row_hashes if file else [""] * len(split)
    ids = names_by_content(names, photo_hashes, row_hashes)

    identified, start = {}, 0
    for name, split in splits.items():
        identified[name] = split.with_image_ids(ids[start : start + len(split)])
        start += len(split)
    return identified


def _recorded_photo_hashes(split: Split, file: FeatureFile | None) -> list[str]:
    """Return the hash of each line's photo, where `mmt features` recorded it.

    The rows alone would not do, since a network rounds differently in batches of different sizes.
    """
    if file is None or file.record is None:
        return [""] * len(split)
    recorded = dict(zip(map(image_name, file.record.images), file.record.photos, strict=True))
    return [recorded.get(name, "") for name in split.image_names]
