"""A trial that trains nothing: it runs a given system with each kind of image, and scores it."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmt.audit_keys import AuditConfig
from mmt.auditing import texts
from mmt.auditing.answers import Answers, Call
from mmt.auditing.lookup import subject_of
from mmt.auditing.pictures import Gallery, Picture
from mmt.auditing.questions import RIGHT, Questions, Readings, ask_all, reading_warnings
from mmt.auditing.repeating import has_changed
from mmt.auditing.replies import fault_counts
from mmt.auditing.scores import Replies, score_split
from mmt.auditing.subject import Subject
from mmt.data.album import Album
from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.data.tokenizing import detokenize
from mmt.errors import InputError, unknown
from mmt.scoring.contrastive import contrastive_scores, hits_by_outputs, hits_of
from mmt.scoring.records import Result, SentenceFigures, joined_signatures
from mmt.speed.hardware import Hardware
from mmt.support.console import say
from mmt.support.files import digest
from mmt.trial.checked_code import CODE, Checked
from mmt.trial.data_folder import DataFolder
from mmt.trial.journal import PROGRESS_SECONDS
from mmt.trial.results_folder import Store, TrialFolder
from mmt.vision.extraction import recorded_origin
from mmt.vision.photos import check_boxes
from mmt.vision.sources import parse_features

INCORRECT = "incorrect"  # among the calls to score
REVISION = 1  # raise it when what is asked, or how it is scored, changes


class AuditTrial:
    def __init__(self, config: AuditConfig, data: DataFolder) -> None:
        self.config, self.data, self.subject = config, data, subject_of(config)
        self._asked: dict[str, Questions] = {}

    @property
    def mask(self) -> Mask:
        return self.data.mask(self.config)

    @cached_property
    def splits(self) -> list[Split]:
        return [split.first(self.config.audit.audit_limit) for split in self._whole_splits.values()]

    @cached_property
    def _whole_splits(self) -> dict[str, Split]:
        splits, named = self.data.splits(self.config.system.pair), self.config.audit.audit_splits
        unmasked = self.data.unmasked(self.config)
        known = {
            name: each for name, each in splits.items() if each.target and name not in unmasked
        }
        wanted = (
            known.keys() - {"train"} if named == "all" else set(map(str.strip, named.split("+")))
        )
        for name in wanted - known.keys():
            raise unknown("split with references", name, known)
        return {name: split for name, split in known.items() if name in wanted}

    @cached_property
    def _album(self) -> Album:
        photos = self.config.audit.audit_photos
        return Album.at([Path(photos)]) if photos else self.data.album(self.config.system.pair)

    @cached_property
    def galleries(self) -> dict[str, Gallery]:
        photos, trained = self.config.audit.audit_photos, self.subject.trained_config()
        features = self.data.features(trained, real=True) if trained and not photos else None
        if trained and trained.images and features and features.files:
            theirs = recorded_origin(self.data.root, parse_features(trained.images.features)[1])
            features = features if self.subject.takes_features_of(theirs) else None
        return {
            each.name: self.subject.gallery(each, self._album, features)
            for each in self._whole_splits.values()
        }

    @cached_property
    def hashes(self) -> dict[str, Any]:
        """By split, of what is read."""
        return {
            split.name: {
                "text": split.text_digest,
                "raw text": digest(self._raw(split)),
                "images": digest([each.key for each in self.galleries[split.name].own]),
            }
            | ({"incorrect": digest(split.incorrect)} if split.incorrect else {})
            for split in self.splits
        }

    @property
    def id(self) -> str:
        drawn = [self.config.decoding.audit_shuffles, self.config.audit.audit_seed]
        return digest([REVISION, self.subject.identity, self.mask.to_json(), drawn, self.hashes])

    def _raw(self, split: Split) -> list[list[str]]:
        """The sources and the references as people wrote them, as far as that is known."""
        written = self.data.raw_splits(self.config.system.pair)[split.name]
        written = written.first(len(split))
        return [written.source, list(written.target or [])]

    def _shown(self, split: Split) -> dict[str, list[Picture | None]]:
        gallery, seed = self.galleries[split.name], self.config.audit.audit_seed
        shuffles = range(self.config.decoding.audit_shuffles)
        # Deranged before any limit, so that a whole audit can reuse the answers of a short one.
        shown: dict[str, Any] = {RIGHT: gallery.own[: len(split)]}
        shown |= {f"wrong-{n + 1}": gallery.deranged(seed, n)[: len(split)] for n in shuffles}
        others: dict[str, Picture | None] = {"blank": gallery.blank, "noise": gallery.noise}
        others |= {"none": None} if self.subject.takes_none else {}
        return shown | {name: [picture] * len(split) for name, picture in others.items()}

    def _questions(self, split: Split) -> Questions:
        subject, sides = self.subject, [split.source, split.target or []]
        if not subject.reads_corpus_text(split):
            raw = enumerate(self._raw(split))
            sides = [[subject.prepared(line, side) for line in lines] for side, lines in raw]
        sources = [texts.masked(subject, line, self.mask) for line in sides[0]]
        shown = self._shown(split)
        translating = {name: list(map(Call, sources, each)) for name, each in shown.items()}
        scoring = {name: list(map(Call, sources, each, sides[1])) for name, each in shown.items()}
        references = self._raw(split)[1]
        if incorrect := self._incorrect(split):
            targets = [subject.prepared(line, 1) for line in incorrect]
            scoring[INCORRECT] = list(map(Call, sources, shown[RIGHT], targets))
        return Questions(subject, references, translating, scoring if subject.scores else {})

    def _incorrect(self, split: Split) -> list[str]:
        """Of a contrastive set: each line's translation that fits its partner's image."""
        if split.incorrect or not self._whole_splits[split.name].is_in_pairs:
            return split.incorrect
        references = self._raw(split)[1]
        return [references[row ^ 1] for row in range(len(split))]

    def _hits(self, split: Split, answers: Answers, readings: Readings) -> np.ndarray:
        """Whether each line's right translation is the likelier, or else the nearer to the reply.
        A reply that failed is a tie."""
        if self.subject.scores:
            scoring = self._asked[split.name].scoring
            given = ([answers[call] for call in scoring[name]] for name in (RIGHT, INCORRECT))
            right, wrong = (np.divide(*np.array(nll).T) for nll in given)
            return hits_of(wrong - right)
        outputs = [reading.translation for reading in readings[RIGHT]]
        if self.subject.tokenized:
            outputs = [detokenize(output, self.subject.languages[1]) for output in outputs]
        return hits_by_outputs(outputs, self._raw(split)[1], self._incorrect(split))

    def contrastive_hits(self, store: Store, hardware: Hardware) -> tuple[np.ndarray, list[str]]:
        """Of a corpus that is one contrastive set, with any warnings. No other call is made."""
        (split,), (whole,) = self.splits, self.questions(hardware).values()
        asked = replace(whole, translating={RIGHT: whole.translating[RIGHT]})
        if self.subject.scores:
            scoring = {name: whole.scoring[name] for name in (RIGHT, INCORRECT)}
            asked = replace(whole, translating={}, scoring=scoring)
        with store.locked(place := store.stage(self.subject.identity)):
            ask_all(answers := Answers(place), [asked])
        readings = asked.read(answers)
        return self._hits(split, answers, readings), reading_warnings([readings])

    def questions(self, hardware: Hardware) -> dict[str, Questions]:
        """By split. The system is started the first time."""
        if not self._asked:
            self.subject.start(hardware)
            self._asked = {split.name: self._questions(split) for split in self.splits}
        return self._asked

    def _calls(self, hardware: Hardware) -> list[Call]:
        return [call for asked in self.questions(hardware).values() for call in asked]

    def calls_left(self, store: Store, hardware: Hardware) -> int:
        return len(Answers(store.stage(self.subject.identity)).missing(self._calls(hardware)))

    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        """Leave only what the system, and today's scoring, still give. Returns whether the
        result went."""
        place, folder = store.stage(self.subject.identity), store.trial(self.id)
        is_done = folder.status() == "done"
        if place.exists():
            set_aside_changed(self.subject, self._calls(hardware), store)
        if not is_done:
            return False
        answers = Answers(place)
        if not (answers.missing(self._calls(hardware)) or self._differs(folder, answers)):
            return False
        store.set_aside([self.id], [])
        return True

    def _differs(self, folder: TrialFolder, answers: Answers) -> bool:
        """Whether a stored result is not what these answers give."""
        stored, (result, _, _) = folder.read_if_whole("result"), self._scored(answers)
        if any(result[key] != stored.get(key, {}) for key in ("failures", "doubts")):
            return True
        return any(
            not math.isclose(value, stored["scores"][split].get(name, math.nan), rel_tol=1e-6)
            for split, scores in result["scores"].items()
            for name, value in scores.items()
        )

    def run(self, store: Store, folder: TrialFolder, hardware: Hardware) -> Result:
        started, asked = time.perf_counter(), self.questions(hardware)
        photos = (self._album.photos(s.images) for s in self.splits if s.images and self._album)
        warnings = check_boxes([photo for own in photos for photo in own])
        with store.locked(place := store.stage(self.subject.identity)):
            answers = Answers(place)
            if not answers.path.exists():
                Checked(CODE).write(place)
            ask_all(answers, list(asked.values()), _reporter(folder))
        result, replies, figures = self._scored(answers)
        for split, given in replies.items():
            for images, lines in given.translations.items():
                folder.write_hypotheses(split, lines, images * (images != RIGHT))
        folder.write_figures(figures)
        result["warnings"] += warnings
        result["seconds"] = time.perf_counter() - started
        return result

    def _scored(
        self, answers: Answers
    ) -> tuple[Result, dict[str, Replies], dict[str, SentenceFigures]]:
        """The result, and each split's translations and figures."""
        readings = {name: asked.read(answers) for name, asked in self._asked.items()}
        result = Result(
            id=self.id,
            config=self.config.flat(),
            vocabulary=0,
            parameters=self.subject.parameters,
            status="done",
            scores={},
            stage_starts={},
            seconds=0,
            without_features=[],
            failures={},
            doubts={},
            warnings=reading_warnings(list(readings.values())),
        )
        replies, figures, signatures = {}, {}, {}
        for split in self.splits:
            replies[split.name] = own = self._replies(split, readings[split.name], answers)
            scored = score_split(own, split, self.subject.languages[1], self.mask)
            result["scores"][split.name], figures[split.name] = scored.scores, scored.figures
            signatures[split.name] = scored.signatures
            if self._incorrect(split):
                hits = self._hits(split, answers, readings[split.name])
                scored.scores |= contrastive_scores(hits, split.groups)
            if len(split) < (count := len(self._whole_splits[split.name])):
                limited = f"Only the first {len(split):,} of {count:,} lines of {split.name}"
                result["warnings"].append(f"{limited} are audited.")
            result["failures"][split.name] = own.failures
            doubts = {
                images: [row for row, reading in enumerate(lines) if reading.is_doubtful]
                for images, lines in readings[split.name].items()
            }
            if any(doubts.values()):
                result["doubts"][split.name] = doubts
            if split is self.splits[:2][-1]:
                result["most_changed"] = scored.most_changed
        result["signatures"] = joined_signatures(signatures)
        return result, replies, figures

    def _replies(self, split: Split, readings: Readings, answers: Answers) -> Replies:
        if all(reading.fault for reading in readings[RIGHT]):
            raise InputError(
                f"{self.config.audit.label} translated no sentence of {split.name}. Of the "
                f"replies, {'; '.join(fault_counts(readings[RIGHT]))}. Leave it out with "
                "audit_splits."
            )
        asked, scored = self._asked[split.name], {}
        for images, lines in readings.items():
            written = [reading.translation for reading in lines]
            scored[images] = texts.as_scored(self.subject, written, split, self.data.manifest)
        return Replies(
            [call.source for call in asked.translating[RIGHT]],
            {images: lines for images, (lines, _) in scored.items()},
            {
                images: [row for row, reading in enumerate(lines) if reading.fault]
                for images, lines in readings.items()
            },
            {images: [answers[call] for call in calls] for images, calls in asked.scoring.items()},
            scored[RIGHT][1],
        )


def set_aside_changed(subject: Subject, calls: Iterable[Call], store: Store) -> None:
    """Set a system's stored answers aside if it now gives others. Paid ones are the user's to."""
    place = store.stage(subject.identity)
    if subject.is_pinned and Checked.read(place) == Checked(CODE):
        return
    try:
        is_changed = has_changed(subject, Answers(place), calls)
    except InputError as error:
        raise InputError(
            f"{error}\nSo the stored answers of {subject.options.label} cannot be checked. The "
            "grid's --report-only reports on them as they are."
        ) from None
    if not is_changed:
        if place.exists():
            Checked(CODE).write(place)
        return
    changed = f"{subject.options.label} no longer gives the answers that are stored"
    if subject.is_paid:
        raise InputError(
            f"{changed}, so the server's model has changed. --rerun sets them aside, and makes "
            "every call again. The grid's --report-only still reports on the old ones."
        )
    say(f"{changed}, so it is asked again.")
    store.set_aside([], [subject.identity])


def _reporter(folder: TrialFolder) -> Any:
    written = [0.0]

    def report(share: float) -> None:
        if time.monotonic() - written[0] > PROGRESS_SECONDS:
            written[0] = time.monotonic()
            folder.write("progress", {"share": share})

    return report
