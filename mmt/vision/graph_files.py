"""Reads the links between words and objects that the authors of GMNMT published (Yin et al. 2020).

`<split>.bpe.graph` has a line for each sentence: `IMAGE t-p t-p ...`. Each pair links the subword t
to the object p, both counted from 0. Those subwords are the authors' own, so the links are moved to
whole words, which do not depend on how a model cuts them.

GMNMT is a translation model that reads a graph of the source words and the image's objects. An edge
is one link, and a slot is an object's position among those of its image. A split is a training,
validation or test set. `feature_layouts` calls `with_graph`.
"""

import re
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from mmt.data.marks import BPE, joined
from mmt.data.split import Split
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.support.files import digest
from mmt.vision.classes import Edge, as_links
from mmt.vision.stored import FeatureFile

PAIR = re.compile(r"(?P<subword>\d{1,9})-(?P<slot>\d{1,9})")


def with_graph(file: FeatureFile, path: Path, split: Split) -> FeatureFile:
    """Return a split's file of objects with the links that the graph file at `path` gives.

    A graph whose lines or images do not match those of the split is refused.
    """
    lines = read_lines(path)
    if len(lines) != len(split):
        raise InputError(f"{path} has {len(lines)} lines, but {split.name} has {len(split)}.")
    segmented_sentences = _read_segmented_source(path, split)
    bank = file.bank()

    edges = []
    for row, (line, sentence) in enumerate(zip(lines, segmented_sentences, strict=True)):
        where = f"{path}, line {row + 1}"
        image, _, pairs = line.partition(" ")
        if split.images and PurePath(image).stem != PurePath(split.image_names[row]).stem:
            raise InputError(f"{where}: its image is '{image}', not '{split.image_names[row]}'.")
        real_slots = np.flatnonzero(bank.parts["mask"][row])
        edges.append(_parse_edges(pairs.split(), sentence, real_slots, where))

    bank = replace(bank, own=bank.own | {"links": as_links(edges)})
    return replace(file, described=bank, part=digest([file.part, edges]))


def _read_segmented_source(graph: Path, split: Split) -> list[str]:
    """Return the source text in the subwords that the graph counts, from a file beside it.

    A file such as `train.bpe.en` is accepted only if its subwords join into the split's own
    sentences. Without such a file, the graph is refused.
    """
    for path in sorted(graph.parent.iterdir()):
        ends_in_language = len(path.suffix) <= len(".eng")
        if path.stem == graph.stem and ends_in_language:
            lines = read_lines(path)
            if joined(lines, BPE) == split.source:
                return lines
    raise InputError(
        f"{graph} counts its authors' subwords, so their source text must lie beside it, as "
        f"{graph.stem}.en, with the same words as {split.name}."
    )


def _parse_edges(pairs: list[str], sentence: str, real_slots: np.ndarray, where: str) -> list[Edge]:
    """Turn one line's pairs of a subword and an object into pairs of a word and an object.

    `sentence` is in the authors' subwords, and `real_slots` are the slots that are no padding. A
    pair outside either is refused, with `where` naming the line.
    """
    word_positions = _word_of_each_subword(sentence)
    edges = []
    for pair in pairs:
        match = PAIR.fullmatch(pair)
        if (
            not match
            or int(match["subword"]) >= len(word_positions)
            or int(match["slot"]) not in real_slots
        ):
            raise InputError(
                f"{where}: '{pair[:40]}' does not join one of its {len(word_positions)} subwords "
                f"to one of its {len(real_slots)} objects."
            )
        edges.append((word_positions[int(match["subword"])], int(match["slot"])))
    return edges


def _word_of_each_subword(sentence: str) -> list[int]:
    """Return the position of the word that each subword is in: `a wal@@ k` gives 0, 1, 1."""
    positions = []
    position = 0
    for subword in sentence.split():
        positions.append(position)
        if not subword.endswith(BPE.sign):
            position += 1
    return positions
