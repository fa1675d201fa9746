"""The data behind "What the image changed": each translation that differs with a wrong image.

A trial translates one split again with each sentence given another sentence's image. Each such
dealing of the images is a *shuffle*. This module finds the lines that changed, and packs them with
their photos for `changes.js`, which marks the words that differ, and searches and sorts the list.

A *system* is one choice of all the settings but the seed, and a `SeedGroup` holds its runs. A
*trial* is one such run, and a `Cell` points to its folder. A system has a *verdict* if it is tested
for a gain from its image. A *row* is a sentence's index in its split, and `SentenceFigures` are a
trial's stored measurements of each sentence.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.results import Results
from grid.design import Cell
from grid.report.tables import has_seeds, word_for_run
from mmt.data.masking import MASK
from mmt.data.split import Split
from mmt.scoring.sentence_metrics import sentence_chrf
from mmt.store.records import Judged, SentenceFigures, first_test_set
from mmt.store.sentence_counts import image_names_of
from mmt.support.files import digest, replacing

NO_PHOTO = 0  # in place of a photo's number


class Shuffle(NamedTuple):
    """One run's translations with one dealing of wrong images."""

    number: int  # from 1
    translations: list[str]
    changed_rows: list[int]
    answered: int  # the number of sentences that it translated both times
    image_rows: np.ndarray | None  # whose image each sentence was given, if the trial says


class Run(NamedTuple):
    """One trial's translations with the right images, and with each shuffle of them."""

    seed: int
    translations: list[str]
    shuffles: list[Shuffle]
    figures: SentenceFigures


@dataclass(frozen=True)
class Changes:
    """All the runs of one system, on the split that it translated with wrong images."""

    system: SeedGroup
    split: Split
    runs: list[Run]

    @property
    def share(self) -> float:
        """The share of the translations that a wrong image changed, over all runs and shuffles."""
        changed = 0
        answered = 0
        for run in self.runs:
            changed += sum(len(shuffle.changed_rows) for shuffle in run.shuffles)
            answered += sum(shuffle.answered for shuffle in run.shuffles)
        return changed / max(1, answered)

    @property
    def has_nll(self) -> bool:
        """Whether every run gave probabilities, which show harm more finely than chrF does."""
        return all(run.figures.wrong_nll is not None for run in self.runs)


def changes_of(results: Results, findings: Findings) -> list[Changes]:
    """Return the changes of each system that has a verdict, the most changed system first.

    They are taken from its first test set. A system is left out if none of its finished runs
    translated that set with wrong images.
    """
    of_each_system = []
    for finding in findings.verdicts:
        group = finding.system
        if not group.done_cells:
            continue
        splits = results.experiment.texts.get(group.settings["pair"], {})
        split = splits.get(first_test_set(group.splits))
        if not split:
            continue
        runs = [_read_run(results.experiment, cell, split) for cell in group.done_cells]
        if any(runs):
            of_each_system.append(Changes(group, split, list(filter(None, runs))))
    return sorted(of_each_system, key=lambda changes: -changes.share)


def _read_run(experiment: Experiment, cell: Cell, split: Split) -> Run | None:
    """Read a finished trial's translations with the right images and with each shuffle.

    Return None if those with the right images are absent or outnumber the split's sentences, or if
    no shuffle has as many. A sentence for which a call to the system failed does not count as
    changed.
    """
    assert cell.folder is not None
    right = cell.folder.translations(split.name)
    if not right or len(right) > len(split):
        return None
    figures = experiment.counts.figures(cell.folder.id)[split.name]
    failures = experiment.counts.result(cell.folder.id).get("failures", {}).get(split.name, {})

    shuffles = []
    for index, images in enumerate(image_names_of(figures, "wrong")):
        wrong = cell.folder.translations(split.name, images)
        if len(wrong) != len(right):  # its file is absent or damaged
            continue
        failed = {*failures.get("right", []), *failures.get(images, [])}
        answered = [row for row in range(len(right)) if row not in failed]
        changed = [row for row in answered if right[row] != wrong[row]]
        image_rows = None if figures.wrong_rows is None else figures.wrong_rows[index]
        shuffles.append(Shuffle(index + 1, wrong, changed, len(answered), image_rows))
    return Run(cell.seed, right, shuffles, figures) if shuffles else None


def _rise_in_nll(run: Run) -> list[np.ndarray]:
    """Return, for each shuffle, how much each changed sentence's NLL rose, in nats a token.

    The page sorts the changes by this harm. It is taken for each token, or long sentences would
    always come first.
    """
    assert run.figures.nll is not None and run.figures.wrong_nll is not None
    right_nats, tokens = run.figures.nll.T  # each (sentences,)
    rises = []
    for shuffle in run.shuffles:
        wrong_nats = run.figures.wrong_nll[shuffle.number - 1, :, 0]
        per_token = (wrong_nats - right_nats) / np.maximum(tokens, 1)
        rises.append(per_token[shuffle.changed_rows])
    return rises


def _fall_in_chrf(run: Run, references: list[str]) -> list[np.ndarray]:
    """Return, for each shuffle, how much each changed sentence's chrF fell.

    This is the measure of harm for a system that gives no probabilities, and so has no NLL.
    """

    def chrf(translations: list[str], rows: list[int]) -> np.ndarray:
        if not rows:
            return np.zeros(0)
        return sentence_chrf([translations[row] for row in rows], [references[row] for row in rows])

    # chrF is slow, so each sentence is scored once, and only if it changed.
    ever_changed = sorted(set().union(*(shuffle.changed_rows for shuffle in run.shuffles)))
    with_right_image = np.zeros(len(run.translations))
    with_right_image[ever_changed] = chrf(run.translations, ever_changed)
    falls = []
    for shuffle in run.shuffles:
        rows = shuffle.changed_rows
        falls.append(with_right_image[rows] - chrf(shuffle.translations, rows))
    return falls


class _Pool:
    """Holds each distinct text or photo once, so that the page can refer to it by its number."""

    def __init__(self) -> None:
        self._numbers = {"": 0}  # so the number 0 stands for no text, or for `NO_PHOTO`

    def number_of(self, content: str) -> int:
        """Return the number of a text or photo, and add it to the pool if it is new."""
        return self._numbers.setdefault(content, len(self._numbers))

    def in_order(self) -> list[str]:
        """Return all the contents, each at the index that is its number."""
        return list(self._numbers)


def page_data(experiment: Experiment, every: list[Changes]) -> dict[str, Any] | None:
    """Return the JSON object that `changes.js` reads, or None if no translation changed."""
    texts = _Pool()
    photos = _Pool()
    systems = []
    for index, changes in enumerate(every):
        if changes.share > 0:
            name = experiment.space.display(changes.system.name)
            systems.append({"index": index, "name": name} | _system_data(changes, texts, photos))
    if not systems:
        return None
    return {
        "systems": systems,
        "texts": texts.in_order(),
        "photos": photos.in_order(),
        "mask": MASK,
    }


def _system_data(changes: Changes, texts: _Pool, photos: _Pool) -> dict[str, Any]:
    """Return one system's part of the page's data. Texts and photos stand as their numbers."""
    split = changes.split
    changed_rows: set[int] = set()
    shown_rows: set[int] = set()  # those whose photo is shown, as the right or as a wrong image
    runs = []
    for run in changes.runs:
        harms = _rise_in_nll(run) if changes.has_nll else _fall_in_chrf(run, split.references)
        listed = []
        for shuffle, harm_by_row in zip(run.shuffles, harms, strict=True):
            for row, harm in zip(shuffle.changed_rows, harm_by_row.tolist(), strict=True):
                image_row = None if shuffle.image_rows is None else int(shuffle.image_rows[row])
                wrong = texts.number_of(shuffle.translations[row])
                listed.append([row, shuffle.number, round(harm, 3), wrong, image_row])
                shown_rows.update([row] if image_row is None else [row, image_row])
            changed_rows.update(shuffle.changed_rows)
        # The unchanged lines are there too, so that the page can count how often a word is written.
        right = [texts.number_of(translation) for translation in run.translations]
        shuffles = len(run.shuffles)
        runs.append({"seed": run.seed, "right": right, "shuffles": shuffles, "changes": listed})

    run_label = word_for_run(changes.system.experiment).capitalize()
    return {
        "split": split.name,
        "language": changes.system.settings["pair"].partition("-")[2],
        "runLabel": run_label if has_seeds(changes.system) else "",
        "harm": "NLL" if changes.has_nll else "chrF",
        "runs": runs,
        "sentences": _sentences(changes, sorted(changed_rows), texts),
        "photos": {row: _photo_number(changes, row, photos) for row in sorted(shown_rows)},
    }


def _sentences(changes: Changes, rows: list[int], texts: _Pool) -> dict[int, list[int]]:
    """Return, for each row, the pool's numbers of its source, its masked source and its reference.

    The masked source is what the system was given where words were hidden from it, and else empty.
    """
    split = changes.split
    as_given = changes.system.folders[0].sources(split.name) or split.source
    references = split.references  # Each reading of this property copies every line.
    sentences = {}
    for row in rows:
        is_masked = MASK in as_given[row]
        source = split.source[row] if is_masked else as_given[row]
        masked = as_given[row] if is_masked else ""
        sentences[row] = [texts.number_of(text) for text in (source, masked, references[row])]
    return sentences


def _photo_number(changes: Changes, row: int, photos: _Pool) -> int:
    """Add a sentence's photo to the pool, and return its number.

    Return `NO_PHOTO` if no copy of it was kept, or if the system does not see its image as it
    translates.
    """
    if changes.system.traits.own_image != "always":
        return NO_PHOTO
    path = _photo_path(changes.system, changes.split.name, row)
    if not path.is_file():
        return NO_PHOTO
    return photos.number_of(base64.b64encode(path.read_bytes()).decode())


def _photo_path(group: SeedGroup, split: str, row: int) -> Path:
    """Return where a sentence's small photo is kept. Its name changes if the split's text does."""
    text_digest = group.experiment.digests[group.settings["pair"]].get(split)
    line = row + 1
    return group.experiment.folder / "photos" / f"{digest([text_digest, line])}.jpg"


def keep_photos(results: Results, thumbnails: Callable[[str, str], list[bytes]]) -> None:
    """Put a small copy of each photo that the page may show into the experiment's folder.

    `grid/sweep.py` calls this while it has the corpus, so that the report can later be made without
    it. The photos are all those of the first test set of each system that has a verdict and sees
    its image as it translates. `thumbnails` returns the photos of a split, given its language pair
    and its name, with empty bytes where there is none.
    """
    one_system_by_split = {}
    for group in results.systems:
        traits = group.traits
        gets_verdict = traits.judged != Judged.NOT
        has_finished_runs = bool(group.done_cells)
        if has_finished_runs and gets_verdict and traits.own_image == "always":
            one_system_by_split[group.settings["pair"], first_test_set(group.splits)] = group

    for (pair, split), group in one_system_by_split.items():
        for row, photo in enumerate(thumbnails(pair, split)):
            path = _photo_path(group, split, row)
            is_there = path.is_file() and path.read_bytes() == photo
            if photo and not is_there:
                with replacing(path) as temporary:
                    temporary.write_bytes(photo)
