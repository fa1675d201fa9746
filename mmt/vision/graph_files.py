"""The edges between words and objects that GMNMT's authors distribute (Yin et al. 2020)."""

import re
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PurePath

from mmt.data.corpus import Split
from mmt.data.marks import BPE, joined
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.support.files import digest
from mmt.vision.classes import as_links
from mmt.vision.stored import FeatureFile


def with_graph(file: FeatureFile, path: Path, split: Split) -> FeatureFile:
    """A line is `IMAGE t-p t-p ...`, for the subword t and the object p, each counted from 0."""
    lines, bank = read_lines(path), file.bank()
    if len(lines) != len(split):
        raise InputError(f"{path} has {len(lines)} lines, but {split.name} has {len(split)}.")
    edges: list[list[tuple[int, int]]] = []
    for row, (line, sentence) in enumerate(zip(lines, _subwords(path, split), strict=True)):
        (image, *pairs), place = line.split() or [""], f"{path}, line {row + 1}"
        if split.images and PurePath(image).stem != PurePath(split.image_names[row]).stem:
            raise InputError(f"{place}: its image is '{image}', not '{split.image_names[row]}'.")
        ends_word = [not token.endswith(BPE.sign) for token in sentence.split()]
        words, real = [0, *accumulate(ends_word)][:-1], bank.parts["mask"][row].nonzero()[0]
        edges.append([])
        for pair in pairs:
            found = re.fullmatch(r"(\d{1,9})-(\d{1,9})", pair)
            if not found or int(found[1]) >= len(words) or int(found[2]) not in real:
                raise InputError(
                    f"{place}: '{pair[:40]}' does not join one of its {len(words)} subwords to "
                    f"one of its {len(real)} objects."
                )
            edges[-1].append((words[int(found[1])], int(found[2])))
    bank = replace(bank, own=bank.own | {"links": as_links(edges)})
    return replace(file, described=bank, part=digest([file.part, edges]))


def _subwords(graph: Path, split: Split) -> list[str]:
    """The text whose subwords the graph counts."""
    for path in sorted(graph.parent.iterdir()):
        is_text = path.stem == graph.stem and len(path.suffix) <= len(".eng")
        if is_text and joined(lines := read_lines(path), BPE) == split.source:
            return lines
    raise InputError(
        f"{graph} counts its authors' subwords, so their source text must lie beside it, as "
        f"{graph.stem}.en, with the same words as {split.name}."
    )
