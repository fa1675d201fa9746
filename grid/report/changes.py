"""Every sentence that a wrong image changes, for the page to search, filter and sort."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.results import Results
from mmt.data.corpus import Split
from mmt.scoring.sentence_metrics import sentence_chrf
from mmt.store.records import Judged, first_test_set
from mmt.store.sentence_counts import image_names_of
from mmt.support.files import digest, replacing

MOST_WORDS = 10
LEAST_WRITTEN = 5  # times a run, for a word to be listed


class Run(NamedTuple):
    """One seed with one derangement of the images."""

    seed: int
    shuffle: int  # from 1
    right: list[str]
    wrong: list[str]
    changed: list[int]  # rows
    harm: np.ndarray  # to each sentence
    given: np.ndarray | None  # whose image each sentence was given, if the trial says


@dataclass(frozen=True)
class Changes:
    """One system's, on the split that it translated with wrong images."""

    system: SeedGroup
    split: Split
    sources: list[str]  # as it saw them
    runs: list[Run]
    harm: str  # what that is measured in

    @property
    def share(self) -> float:
        return mean(self.system.values(self.split.name, "changed_share") or [0])

    def lost_words(self) -> list[tuple[str, float, float]]:
        """The words that wrong images most often take away: each with how often a run loses it,
        and how often a run writes it."""
        lost, written = Counter[str](), Counter[str]()
        for run in self.runs:
            written.update(word for line in run.right for word in line.split())
            for row in run.changed:
                lost.update(Counter(run.right[row].split()) - Counter(run.wrong[row].split()))
        runs = len(self.runs)
        words = [(word, times / runs, written[word] / runs) for word, times in lost.most_common()]
        common = [counts for counts in words if counts[1] >= 1 and counts[2] >= LEAST_WRITTEN]
        return common[:MOST_WORDS]


def changes_of(results: Results, findings: Findings) -> list[Changes]:
    """Of each system that has a verdict, the most changed first."""
    found = []
    for system in (finding.system for finding in findings.verdicts if finding.system.done):
        split = results.experiment.texts[system.settings["pair"]].get(first_test_set(system.splits))
        if split and (runs := list(_runs(system, split))):
            sources = system.folders[0].sources(split.name) or split.source
            has_nll = bool(system.values(split.name, "wrong_image_nll"))
            found.append(Changes(system, split, sources, runs, "NLL" if has_nll else "chrF"))
    return sorted(found, key=lambda changes: -changes.share)


def _runs(system: SeedGroup, split: Split) -> Iterator[Run]:
    for cell, folder, result in zip(system.done, system.folders, system.results, strict=True):
        figures, right = (
            system.experiment.counts.figures(folder.id)[split.name],
            folder.translations(split.name),
        )
        failures = result.get("failures", {}).get(split.name, {})
        for shuffle, images in enumerate(image_names_of(figures, "wrong")):
            wrong = folder.translations(split.name, images)
            if not right or len(wrong) != len(right) or len(right) > len(split):
                continue
            failed = {*failures.get("right", []), *failures.get(images, [])}
            changed = [n for n in range(len(right)) if right[n] != wrong[n] and n not in failed]
            if figures.nll is not None and figures.wrong_nll is not None:
                harm = figures.wrong_nll[shuffle, :, 0] - figures.nll[:, 0]
            else:
                references = split.references[: len(right)]
                harm = sentence_chrf(right, references) - sentence_chrf(wrong, references)
            given = None if figures.wrong_rows is None else figures.wrong_rows[shuffle]
            yield Run(cell.seed, shuffle + 1, right, wrong, changed, harm, given)


@dataclass
class _Texts:
    """Each distinct text or photo once, known by its place."""

    places: dict[str, int] = field(default_factory=dict)

    def __call__(self, text: str) -> int:
        return self.places.setdefault(text, len(self.places))


def page_data(experiment: Experiment, found: list[Changes]) -> dict[str, Any]:
    """What `changes.js` reads."""
    texts, photos, systems = _Texts(), _Texts({"": 0}), []
    for changes in found:
        photo = cache(partial(_photo, changes, photos))
        rows = [
            [
                *(row + 1, run.seed, run.shuffle, round(float(run.harm[row]), 2)),
                *map(texts, (changes.sources[row], changes.split.references[row])),
                *map(texts, (run.right[row], run.wrong[row])),
                *(photo(row), 0 if run.given is None else photo(int(run.given[row]))),
            ]
            for run in changes.runs
            for row in run.changed
        ]
        name = experiment.space.display(changes.system.name)
        systems.append(
            {"name": name, "split": changes.split.name, "harm": changes.harm, "rows": rows}
        )
    return {"systems": systems, "texts": list(texts.places), "photos": list(photos.places)}


def _photo(changes: Changes, photos: _Texts, row: int) -> int:
    path = _photo_path(changes.system, changes.split.name, row)
    if changes.system.system.traits.own_image != "always" or not path.is_file():
        return 0
    return photos(base64.b64encode(path.read_bytes()).decode())


def _photo_path(system: SeedGroup, split: str, row: int) -> Path:
    text = system.experiment.digests[system.settings["pair"]].get(split)
    return system.experiment.folder / "photos" / f"{digest([text, row + 1])}.jpg"


def keep_photos(results: Results, thumbnails: Callable[[str, str], list[bytes]]) -> None:
    """Put small copies of the photos that the page shows into the space's folder, so that it can
    be made again without the data. `thumbnails` gives a split's, from its pair and name."""
    seeing = {
        (system.settings["pair"], first_test_set(system.splits)): system
        for system in results.systems
        if system.done and system.system.traits.judged != Judged.NOT
        if system.system.traits.own_image == "always"
    }
    for (pair, split), system in seeing.items():
        for row, photo in enumerate(thumbnails(pair, split)):
            path = _photo_path(system, split, row)
            if photo and not (path.is_file() and path.read_bytes() == photo):
                with replacing(path) as temporary:
                    temporary.write_bytes(photo)
