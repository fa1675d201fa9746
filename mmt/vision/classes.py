"""Names the classes of detected objects, and links a sentence's words to the objects they name.

A detector gives each object a label, which is the number of its class. `classes.txt` has a line of
words for each label, such as `person, man, woman`. The model GMNMT builds a graph of words and
objects, so it needs to know which word refers to which object. It gets that as links. A slot is an
object's position among those of its image.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmt.data.text import read_lines
from mmt.errors import InputError

Classes = tuple[str, ...]  # for each label: its name and other words for it, separated by commas
Edge = tuple[int, int]  # a word's position in its sentence, and the slot of an object
_LabelsByPhrase = dict[tuple[str, ...], set[int]]

FILE_NAMES = ("classes.txt", "objects_vocab.txt")  # the second is bottom-up attention's
MOST_OBJECTS_PER_WORD = 4
SINGULAR_AND_PLURAL_ENDINGS = ("", "s", "es")
NO_LINK = -1  # pads the slots of a word that names fewer objects than others do


def read_classes(folder: Path) -> Classes:
    """Return the classes that are listed beside a set of features, or none if there is no list."""
    for name in FILE_NAMES:
        if (folder / name).is_file():
            return tuple(read_lines(folder / name))
    return ()


def check_count(folder: Path, count: int, probabilities: Path) -> None:
    """Refuse a `classes.txt` that does not have one line for each of a detector's `count` classes.

    A line that was added or lost in editing would give each later class the words of another.
    `probabilities` is the file that has that many classes, and is named in the message.
    """
    classes = read_classes(folder)
    has_too_few = len(classes) < count
    has_too_many = any(classes[count:])  # blank lines at the end do no harm
    if classes and (has_too_few or has_too_many):
        raise InputError(
            f"{probabilities} has {count} classes, but {FILE_NAMES[0]} beside it has "
            f"{len(classes)} lines. Each class needs one line, in their order."
        )


def with_usual_words(names: list[str]) -> Classes:
    """Add to each of a detector's class names the other words that captions use for it.

    The list of those words is model-written, and covers COCO's classes in English.
    """
    lines = read_lines(Path(__file__).with_name("class_words.txt"))
    line_by_name = {name_of(line): line for line in lines}
    return tuple(line_by_name.get(name, name) for name in names)


def name_of(line: str) -> str:
    """Return the name of a class, which is the first of the words on its line."""
    return line.partition(",")[0].strip()


def grounded(sentences: list[str], labels: np.ndarray, classes: Classes) -> np.ndarray:
    """Link each word to the first few objects in its sentence's image that it names.

    `labels` is (sentences, objects), and -1 in padding. A word names a class if it is one of the
    class's words or their plural in -s or -es, or is part of such a phrase. The result is as
    `as_links` gives it.
    """
    labels_by_phrase = _labels_by_phrase(classes)
    longest_phrase = max((len(phrase) for phrase in labels_by_phrase), default=0)

    edges_by_sentence = []
    for sentence, image_labels in zip(sentences, labels.tolist(), strict=True):
        words = sentence.lower().split()
        edges: list[Edge] = []
        for positions, named_labels in _class_phrases(words, labels_by_phrase, longest_phrase):
            slots = [slot for slot, label in enumerate(image_labels) if label in named_labels]
            for position in positions:
                edges += [(position, slot) for slot in slots[:MOST_OBJECTS_PER_WORD]]
        edges_by_sentence.append(edges)
    return as_links(edges_by_sentence)


def _labels_by_phrase(classes: Classes) -> _LabelsByPhrase:
    """Return the labels that each word or phrase may mean, in the singular and in the plural."""
    labels_by_phrase: _LabelsByPhrase = {}
    for label, line in enumerate(classes):
        for phrase in line.lower().split(","):
            words = phrase.split()
            if not words:
                continue
            for ending in SINGULAR_AND_PLURAL_ENDINGS:
                inflected = (*words[:-1], words[-1] + ending)
                labels_by_phrase.setdefault(inflected, set()).add(label)
    return labels_by_phrase


def _class_phrases(
    words: list[str], labels_by_phrase: _LabelsByPhrase, longest_phrase: int
) -> Iterator[tuple[range, set[int]]]:
    """Yield the positions of each phrase in a sentence that names a class, with its labels.

    The longest phrase at each position wins, so that a hot dog is no dog.
    """
    start = 0
    while start < len(words):
        next_start = start + 1
        farthest_end = min(start + longest_phrase, len(words))
        for end in range(farthest_end, start, -1):
            phrase = tuple(words[start:end])
            if phrase in labels_by_phrase:
                yield range(start, end), labels_by_phrase[phrase]
                next_start = end
                break
        start = next_start


def as_links(edges: list[list[Edge]]) -> np.ndarray:
    """Turn each sentence's edges into one array that lists the slots of each word's objects.

    Its shape is (sentences, words, most objects of any word), and it is padded with -1.
    """
    slots_by_word: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row, sentence_edges in enumerate(edges):
        for position, slot in dict.fromkeys(sentence_edges):  # each edge once
            slots_by_word[row, position].append(slot)

    last_position = max((position for _, position in slots_by_word), default=0)
    most_slots = max((len(slots) for slots in slots_by_word.values()), default=1)
    links = np.full((len(edges), last_position + 1, most_slots), NO_LINK, np.int16)
    for (row, position), slots in slots_by_word.items():
        links[row, position, : len(slots)] = slots
    return links
