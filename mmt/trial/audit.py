"""A trial that trains nothing: it runs a given system with each kind of image, and scores it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmt.audit_keys import AuditConfig
from mmt.auditing import texts
from mmt.auditing.answers import Answers, Call
from mmt.auditing.lookup import subject_of
from mmt.auditing.pictures import Gallery, Picture
from mmt.auditing.scores import RIGHT, Replies, score_split
from mmt.data.album import Album
from mmt.data.corpus import Split
from mmt.data.masking import read_mask
from mmt.errors import InputError, unknown
from mmt.scoring.records import Result, joined_signatures
from mmt.speed.hardware import Hardware
from mmt.support.files import digest
from mmt.trial.data_folder import DataFolder
from mmt.trial.journal import PROGRESS_SECONDS
from mmt.trial.results_folder import Store, TrialFolder
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import parse_features

REVISION = 1  # raise it when what is asked, or how it is scored, changes


@dataclass(frozen=True)
class Questions:
    """Of one split, by the name of the images."""

    sources: list[str]
    translating: dict[str, list[Call]]
    scoring: dict[str, list[Call]]

    def __iter__(self) -> Iterator[Call]:
        every = (*self.translating.values(), *self.scoring.values())
        return (call for calls in every for call in calls)


class AuditTrial:
    def __init__(self, config: AuditConfig, data: DataFolder) -> None:
        self.config, self.data, self.subject = config, data, subject_of(config)
        self.mask = read_mask(config.system.mask)

    @cached_property
    def splits(self) -> list[Split]:
        splits, named = self.data.splits(self.config.system.pair), self.config.audit.audit_splits
        known = {name: each for name, each in splits.items() if each.target}
        wanted = (
            known.keys() - {"train"} if named == "all" else set(map(str.strip, named.split("+")))
        )
        for name in wanted - known.keys():
            raise unknown("split with references", name, known)
        return [each for name, each in known.items() if name in wanted]

    @cached_property
    def galleries(self) -> dict[str, Gallery]:
        photos, trained = self.config.audit.audit_photos, self.subject.trained_config()
        album = Album.at([Path(photos)]) if photos else self.data.album(self.config.system.pair)
        features = self.data.features(trained, real=True) if trained and not photos else None
        if trained and trained.images and features and features.files:
            theirs = recorded_origin(self.data.root, parse_features(trained.images.features)[1])
            features = features if self.subject.takes_features_of(theirs) else None
        return {each.name: self.subject.gallery(each, album, features) for each in self.splits}

    @cached_property
    def hashes(self) -> dict[str, Any]:
        """By split, of what is read."""
        return {
            split.name: {
                "text": split.text_digest,
                "raw text": digest(self._raw(split)),
                "images": digest([each.key for each in self.galleries[split.name].own]),
            }
            for split in self.splits
        }

    @property
    def id(self) -> str:
        drawn = [self.config.decoding.audit_shuffles, self.config.audit.audit_seed]
        return digest([REVISION, self.subject.identity, self.mask.to_json(), drawn, self.hashes])

    def _raw(self, split: Split) -> list[list[str]]:
        return texts.raw_text(self.data.root, split, self.subject.languages)

    def _shown(self, split: Split) -> dict[str, list[Picture | None]]:
        gallery, seed = self.galleries[split.name], self.config.audit.audit_seed
        shuffles = range(self.config.decoding.audit_shuffles)
        shown: dict[str, Any] = {RIGHT: gallery.own}
        shown |= {f"wrong-{n + 1}": gallery.deranged(seed, n) for n in shuffles}
        others: dict[str, Picture | None] = {"blank": gallery.blank, "noise": gallery.noise}
        others |= {"none": None} if self.subject.takes_none else {}
        return shown | {name: [picture] * len(split) for name, picture in others.items()}

    def questions(self, split: Split) -> Questions:
        """Once the subject has started."""
        subject, sides = self.subject, [split.source, split.target or []]
        if not subject.reads_corpus_text(split):
            raw = enumerate(self._raw(split))
            sides = [[subject.prepared(line, side) for line in lines] for side, lines in raw]
        sources = [texts.masked(subject, line, self.mask) for line in sides[0]]
        shown = self._shown(split)
        translating = {name: list(map(Call, sources, each)) for name, each in shown.items()}
        scoring = {name: list(map(Call, sources, each, sides[1])) for name, each in shown.items()}
        return Questions(sources, translating, scoring if subject.scores else {})

    def calls_left(self, store: Store, hardware: Hardware) -> int:
        self.subject.start(hardware)
        calls = (call for split in self.splits for call in self.questions(split))
        return len(Answers(store.stage(self.subject.identity)).missing(calls))

    def run(self, store: Store, folder: TrialFolder, hardware: Hardware) -> Result:
        started, subject = time.perf_counter(), self.subject
        subject.start(hardware)
        asked = {split.name: self.questions(split) for split in self.splits}
        calls = [call for each in asked.values() for call in each]
        with store.locked(place := store.stage(subject.identity)):
            answers = Answers(place)
            answers.ask(subject, calls, _reporter(folder))
        result = Result(
            id=folder.id,
            config=self.config.flat(),
            vocabulary=0,
            parameters=subject.parameters,
            status="done",
            scores={},
            stage_starts={},
            seconds=0,
            without_features=[],
            failures={},
        )
        figures, signatures = {}, {}
        for split in self.splits:
            replies = self._replies(split, asked[split.name], answers)
            for images, lines in replies.translations.items():
                folder.write_hypotheses(split.name, lines, images * (images != RIGHT))
            scored = score_split(replies, split, subject.languages[1], self.mask)
            result["scores"][split.name], figures[split.name] = scored.scores, scored.figures
            signatures[split.name] = scored.signatures
            result["failures"][split.name] = replies.failures
            if split is self.splits[:2][-1]:
                result["most_changed"] = scored.most_changed
        result["signatures"] = joined_signatures(signatures)
        folder.write_figures(figures)
        result["seconds"] = time.perf_counter() - started
        return result

    def _replies(self, split: Split, asked: Questions, answers: Answers) -> Replies:
        given = {name: [answers[call] for call in each] for name, each in asked.translating.items()}
        if not any(each is not None for each in given[RIGHT]):
            raise InputError(
                f"{self.config.audit.label} refused every sentence of {split.name}, or gave empty "
                "replies. Change the prompt, or raise reply_tokens."
            )
        return Replies(
            asked.sources,
            {
                name: texts.as_scored(
                    self.subject, [x or "" for x in xs], split, self.data.manifest
                )
                for name, xs in given.items()
            },
            {name: [n for n, x in enumerate(xs) if x is None] for name, xs in given.items()},
            {name: [answers[call] for call in each] for name, each in asked.scoring.items()},
        )


def _reporter(folder: TrialFolder) -> Any:
    written = [0.0]

    def report(share: float) -> None:
        if time.monotonic() - written[0] > PROGRESS_SECONDS:
            written[0] = time.monotonic()
            folder.write("progress", {"share": share})

    return report
