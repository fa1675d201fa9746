"""The classes of detected objects: their words, and which words of a sentence name an object."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmt.data.text import read_lines
from mmt.errors import InputError

Classes = tuple[str, ...]  # for each label: its name, then other words for it, parted by commas
FILE_NAMES = ("classes.txt", "objects_vocab.txt")  # the second is bottom-up attention's
OBJECTS_A_WORD = 4


def read_classes(folder: Path) -> Classes:
    path = next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)
    return tuple(read_lines(path)) if path else ()


def check_count(folder: Path, count: int, probabilities: Path) -> None:
    """A line that was added or lost in editing would give each later class another's words."""
    classes = read_classes(folder)
    if classes and (len(classes) < count or any(classes[count:])):
        raise InputError(
            f"{probabilities} has {count} classes, but {FILE_NAMES[0]} beside it has "
            f"{len(classes)} lines. Each class needs one line, in their order."
        )


def with_usual_words(names: list[str]) -> Classes:
    """The list, which is model-written, covers COCO's classes in English."""
    lines = read_lines(Path(__file__).with_name("class_words.txt"))
    known = {name_of(line): line for line in lines}
    return tuple(known.get(name, name) for name in names)


def name_of(line: str) -> str:
    return line.partition(",")[0].strip()


def grounded(sentences: list[str], labels: np.ndarray, classes: Classes) -> np.ndarray:
    """For each word, the first few of its sentence's objects that it names, as `as_links` does.

    `labels` is (N, R), and -1 in padding. A word names a class if it is one of the class's words
    or their plural in -s or -es, or is part of such a phrase.
    """
    named: dict[tuple[str, ...], set[int]] = {}
    for label, line in enumerate(classes):
        for *first, last in filter(None, map(str.split, line.lower().split(","))):
            for ending in ("", "s", "es"):
                named.setdefault((*first, last + ending), set()).add(label)
    longest, edges = max(map(len, named), default=0), list[list[tuple[int, int]]]()
    for sentence, found in zip(sentences, labels.tolist(), strict=True):
        edges.append([])
        for places, meant in _phrases(sentence.lower().split(), named, longest):
            objects = [slot for slot, label in enumerate(found) if label in meant]
            edges[-1] += [(place, slot) for place in places for slot in objects[:OBJECTS_A_WORD]]
    return as_links(edges)


def _phrases(
    words: list[str], named: dict[tuple[str, ...], set[int]], longest: int
) -> Iterator[tuple[range, set[int]]]:
    """The longest comes first, so that a hot dog is no dog."""
    start = 0
    while start < len(words):
        ends = range(min(start + longest, len(words)), start, -1)
        end = next((end for end in ends if tuple(words[start:end]) in named), None)
        if end:
            yield range(start, end), named[tuple(words[start:end])]
        start = end or start + 1


def as_links(edges: list[list[tuple[int, int]]]) -> np.ndarray:
    """Each sentence's pairs of a word and an object, to (N, words, K) objects, padded with -1."""
    objects: dict[tuple[int, int], list[int]] = {}
    for row, pairs in enumerate(edges):
        for word, slot in dict.fromkeys(pairs):
            objects.setdefault((row, word), []).append(slot)
    words = 1 + max((word for _, word in objects), default=0)
    links = np.full((len(edges), words, max(map(len, objects.values()), default=1)), -1, np.int16)
    for (row, word), slots in objects.items():
        links[row, word, : len(slots)] = slots
    return links
