"""A trial that trains nothing: it runs a given system with each kind of image, and scores it."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmt.auditing import texts
from mmt.auditing.answers import Answers, Call, set_aside_answers
from mmt.auditing.conditions import ImageConditions, Picture
from mmt.auditing.lookup import audited_system
from mmt.auditing.options import AuditConfig
from mmt.auditing.questions import Questions, Readings, ask_all, reading_warnings
from mmt.auditing.repeating import note_code, set_aside_changed
from mmt.auditing.replies import Failure, counted_causes, faults_of, texts_of
from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.data.text_forms import lowered
from mmt.data.tokenizing import detokenize
from mmt.errors import InputError, unknown
from mmt.scoring.contrastive import contrastive_scores, hits_by_outputs, hits_of
from mmt.scoring.metrics import mean_of
from mmt.scoring.split_scores import RIGHT, SplitOutputs, SplitScores, score_outputs, wrong_images
from mmt.scoring.word_accuracy import color_accuracy
from mmt.speed.hardware import Hardware, choose
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import Judged, Result, Status, Traits
from mmt.support.files import digest
from mmt.translation.contrastive import incorrect_translations, is_contrastive
from mmt.trial import inputs
from mmt.trial.base import Identity, Trial, mask_facts
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.progress import ProgressLog
from mmt.trial.provenance import Provenance
from mmt.trial.stored_outputs import add_scores, write_outputs
from mmt.vision.extraction import recorded_origin
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.photos import check_boxes
from mmt.vision.sources import parse_features

INCORRECT = "incorrect"  # among the calls to score
REVISION = 1  # raise it when what is asked changes. A stored result is always scored again


class AuditTrial(Trial[AuditConfig]):
    is_disposable = False  # its answers may have been paid for

    def __init__(self, config: AuditConfig, data: DataFolder) -> None:
        super().__init__(config, data.whole)
        self.system = audited_system(config)
        self._asked: dict[str, Questions] = {}

    @classmethod
    def traits(cls, config: AuditConfig) -> Traits:
        phrase = f"{config.audit.phrase} {config.audit.label}, taken as it comes"
        return Traits(phrase, Judged.AGAINST_ITSELF, own_image="always", trains=False)

    @cached_property
    def identity(self) -> Identity:
        """Its answers are kept where a stage's weights would be."""
        drawn = [self.config.system.audit_shuffles, self.config.audit.audit_seed]
        deciding = [REVISION, self.system.identity, self.mask.to_json(), drawn, self.hashes]
        # These count only where there are any, so that earlier audits keep their ids.
        deciding += filter(None, [self._copies, self.config.audit.reading])
        return Identity(digest(deciding), [self.system.identity], self.hashes)

    @property
    def _copies(self) -> dict[str, list[str]]:
        """Which lines have the same image, in each split that has one under several names."""
        return {
            name: self.conditions[name].names
            for name, split in self._whole_splits.items()
            if split.images and self.conditions[name].names != split.image_names
        }

    @property
    def facts(self) -> dict[str, Any]:
        flat, options = self.config.flat(), self.config.audit
        keys = ["pair", "mask", "audit_shuffles", "audit_seed", "audit_splits", *options.deciding]
        if options.audit_limit:
            keys.append("audit_limit")
        keys += options.reading
        named = {"audit": options.label, "audit code": self.system.identity}
        return {key: flat[key] for key in keys} | named | mask_facts(self.config.system.mask)

    def text_faults(self) -> list[str]:
        return []

    def text_warnings(self) -> list[str]:
        return inputs.raw_form_warnings(self.data, self.config.system.pair)

    def feature_sets(self) -> list[tuple[DataFolder, str, inputs.Files]]:
        trained = None if self.config.audit.audit_photos else self.system.trained_config()
        return inputs.feature_sets(trained, self.data) if trained else []

    def card_share(self, card_bytes: float) -> float:
        return self.config.audit.card_share

    def paid_calls(self, store: Store) -> int:
        return self.calls_left(store, choose("cpu")) if self.system.is_paid else 0

    @property
    def mask(self) -> Mask:
        return self.data.mask(self.config)

    @cached_property
    def splits(self) -> list[Split]:
        return [
            split.with_image_ids(self.conditions[name].names).first(self.config.audit.audit_limit)
            for name, split in self._whole_splits.items()
        ]

    @cached_property
    def _whole_splits(self) -> dict[str, Split]:
        splits, named = self.data.splits(self.config.system.pair), self.config.audit.audit_splits
        unmasked = self.data.unmasked(self.config)
        known = {
            name: split for name, split in splits.items() if split.target and name not in unmasked
        }
        wanted = (
            known.keys() - {"train"} if named == "all" else set(map(str.strip, named.split("+")))
        )
        if missing := wanted - known.keys():
            raise unknown("split with references", min(missing), known)
        return {name: split for name, split in known.items() if name in wanted}

    @cached_property
    def _photo_source(self) -> PhotoSource:
        photos = self.config.audit.audit_photos
        return (
            PhotoSource.at([Path(photos)])
            if photos
            else self.data.photo_source(self.config.system.pair)
        )

    @cached_property
    def conditions(self) -> dict[str, ImageConditions]:
        photos, trained = self.config.audit.audit_photos, self.system.trained_config()
        features = self.data.features(trained, real=True) if trained and not photos else None
        if trained and trained.images and features and features.files:
            theirs = recorded_origin(self.data.root, parse_features(trained.images.features)[1])
            features = features if self.system.takes_features_of(theirs) else None
        return {
            split.name: self.system.conditions(split, self._photo_source, features)
            for split in self._whole_splits.values()
        }

    @cached_property
    def hashes(self) -> dict[str, Any]:
        """By split, of what is read."""
        return {
            split.name: {
                "text": split.text_digest,
                "raw text": digest(self._raw(split)),
                "images": digest([picture.key for picture in self.conditions[split.name].own]),
            }
            | ({"incorrect": digest(split.incorrect)} if split.incorrect else {})
            for split in self.splits
        }

    def _raw(self, split: Split) -> list[list[str]]:
        """The sources and the references as people wrote them, as far as that is known."""
        written = self.data.raw_splits(self.config.system.pair)[split.name]
        written = written.first(len(split))
        return [written.source, list(written.target or [])]

    def _wrong_rows(self, split: Split) -> list[np.ndarray]:
        """They are drawn before any limit, so that a whole audit reuses a short one's answers."""
        conditions, seed = self.conditions[split.name], self.config.audit.audit_seed
        shuffles = range(self.config.system.audit_shuffles)
        return [conditions.wrong_rows(seed, shuffle)[: len(split)] for shuffle in shuffles]

    def _shown(self, split: Split) -> dict[str, list[Picture | None]]:
        conditions = self.conditions[split.name]
        shown: dict[str, list[Picture | None]] = {RIGHT: [*conditions.own[: len(split)]]}
        for shuffle, rows in enumerate(self._wrong_rows(split)):
            shown[wrong_images(shuffle)] = [conditions.own[row] for row in rows]
        shown["blank"] = [conditions.blank] * len(split)
        shown["noise"] = [conditions.noise] * len(split)
        if self.system.takes_none:
            shown["none"] = [None] * len(split)
        return shown

    def _questions(self, split: Split) -> Questions:
        system, sides = self.system, [split.source, split.target or []]
        if not system.reads_corpus_text(split):
            raw = enumerate(self._raw(split))
            sides = [[system.prepared(line, side) for line in lines] for side, lines in raw]
        sources = [texts.masked(system, line, self.mask) for line in sides[0]]
        shown = self._shown(split)
        translating = {name: list(map(Call, sources, pictures)) for name, pictures in shown.items()}
        references = self._raw(split)[1]
        if not system.scores:
            return Questions(system, references, translating, {})
        scoring = {
            name: list(map(Call, sources, pictures, sides[1])) for name, pictures in shown.items()
        }
        if incorrect := self._incorrect(split):
            targets = [system.prepared(line, 1) for line in incorrect]
            scoring[INCORRECT] = list(map(Call, sources, shown[RIGHT], targets))
        return Questions(system, references, translating, scoring)

    def _incorrect(self, split: Split) -> list[str]:
        """Of a contrastive set: each line's translation that fits its partner's image."""
        if not is_contrastive(self._whole_splits[split.name]):
            return []
        return incorrect_translations(split, self._raw(split)[1])

    def _hits(self, split: Split, answers: Answers, readings: Readings) -> np.ndarray:
        """Whether each line's right translation is the likelier, or else the nearer to the reply.
        A reply that failed is a tie."""
        if self.system.scores:
            scoring = self._asked[split.name].scoring
            right = mean_of(np.array([answers[call] for call in scoring[RIGHT]]))
            wrong = mean_of(np.array([answers[call] for call in scoring[INCORRECT]]))
            return hits_of(wrong - right)  # of nats a token
        outputs = texts_of(readings[RIGHT])
        if self.system.tokenized:
            outputs = [detokenize(output, self.system.languages[1]) for output in outputs]
        return hits_by_outputs(outputs, self._raw(split)[1], self._incorrect(split))

    def audit_on(self, contrastive: ContrastiveSet) -> "AuditTrial":
        """Return the audit of the same system on a contrastive set."""
        keys = {
            "audit_photos": contrastive.images or "",
            "audit_limit": None,
            "audit_splits": contrastive.split(self.config.system.pair).name,
        }
        config = replace(self.config, audit=self.config.audit.model_copy(update=keys))
        return AuditTrial(config, DataFolder(contrastive.folder(config.system.pair)))

    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        hits, warnings = self.audit_on(contrastive)._only_hits(store, choose("cpu"))
        return hits, [f"{self.config.audit.label}: {warning}" for warning in warnings]

    def _only_hits(self, store: Store, hardware: Hardware) -> tuple[np.ndarray, list[str]]:
        """Of a corpus that is one contrastive set, with any warnings. No other call is made."""
        (split,), (whole,) = self.splits, self.questions(hardware).values()
        asked = replace(whole, translating={RIGHT: whole.translating[RIGHT]})
        if self.system.scores:
            scoring = {name: whole.scoring[name] for name in (RIGHT, INCORRECT)}
            asked = replace(whole, translating={}, scoring=scoring)
        with store.locked(place := store.stage(self.system.identity)):
            ask_all(answers := Answers(place), [asked])
        readings = asked.read(answers)
        warnings = reading_warnings([readings], [asked.doubts(readings)])
        return self._hits(split, answers, readings), warnings

    def questions(self, hardware: Hardware) -> dict[str, Questions]:
        """By split. The system is started the first time."""
        if not self._asked:
            self.system.start(hardware)
            self._asked = {split.name: self._questions(split) for split in self.splits}
        return self._asked

    def _calls(self, hardware: Hardware) -> list[Call]:
        return [call for asked in self.questions(hardware).values() for call in asked]

    def calls_left(self, store: Store, hardware: Hardware) -> int:
        return len(Answers(store.stage(self.system.identity)).missing(self._calls(hardware)))

    def check_answers(self, store: Store, hardware: Hardware) -> None:
        if store.stage(self.system.identity).exists():
            set_aside_changed(self.system, self._calls(hardware), store)

    def set_aside_answers(self, store: Store, hardware: Hardware) -> None:
        if store.stage(self.system.identity).exists():
            set_aside_answers(self.system, self._calls(hardware), store)

    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        """Set its result aside unless today's scoring of the stored answers gives the same.

        Returns whether the result went.
        """
        place, folder = store.stage(self.system.identity), store.trial(self.identity.trial)
        if folder.status() != Status.DONE:
            return False
        answers = Answers(place)
        if not (answers.missing(self._calls(hardware)) or self._differs(folder, answers)):
            return False
        store.set_aside([folder.id], [])
        return True

    def _differs(self, folder: TrialFolder, answers: Answers) -> bool:
        """Whether a stored result is not what these answers give."""
        stored, (result, _) = folder.read_if_whole("result"), self._scored(answers)
        if any(result[key] != stored.get(key, {}) for key in ("failures", "doubts")):
            return True
        return any(
            not math.isclose(value, stored["scores"][split].get(name, math.nan), rel_tol=1e-6)
            for split, scores in result["scores"].items()
            for name, value in scores.items()
        )

    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        given = self.conditions[self.splits[0].name].given
        origin.add(pretrained=self.system.revisions, given=given)
        asked, source = self.questions(hardware), self._photo_source
        named = [split.images for split in self.splits if split.images and source]
        warnings = check_boxes([photo for names in named for photo in source.photos(names)])
        with store.locked(place := store.stage(self.system.identity)):
            answers = Answers(place)
            if not answers.path.exists():
                note_code(self.system, place)
            ask_all(answers, list(asked.values()), ProgressLog(folder).share_done)
        result, scored = self._scored(answers)
        write_outputs(folder, scored, self.splits)
        result["warnings"] += warnings
        return result

    def _scored(self, answers: Answers) -> tuple[Result, dict[str, SplitScores]]:
        readings = {name: asked.read(answers) for name, asked in self._asked.items()}
        doubts = {name: asked.doubts(readings[name]) for name, asked in self._asked.items()}
        result = Result(
            id=self.identity.trial,
            config=self.config.flat(),
            vocabulary=0,
            parameters=self.system.parameters,
            status="done",
            scores={},
            stage_starts={},
            seconds=0,
            without_features=[],
            failures={},
            doubts={},
            warnings=reading_warnings(list(readings.values()), list(doubts.values())),
        )
        scored = {}
        for split in self.splits:
            scored[split.name] = self._score_split(split, readings[split.name], answers)
            result["failures"][split.name] = scored[split.name].outputs.failures
            doubtful_rows = {images: list(rows) for images, rows in doubts[split.name].items()}
            if any(doubtful_rows.values()):
                result["doubts"][split.name] = doubtful_rows
            if len(split) < (count := len(self._whole_splits[split.name])):
                limited = f"Only the first {len(split):,} of {count:,} lines of {split.name}"
                result["warnings"].append(f"{limited} are audited.")
        add_scores(result, scored)
        return result, scored

    def _score_split(self, split: Split, readings: Readings, answers: Answers) -> SplitScores:
        outputs, language = self._outputs(split, readings, answers), self.system.languages[1]
        found = score_outputs(outputs, split.references, language)
        if self.config.system.mask != "none":
            columns = split.source, outputs.translations[RIGHT], split.references
            answered = outputs.answered(RIGHT)
            sources, written, wanted = (
                lowered([lines[row] for row in answered]) for lines in columns
            )
            found.scores |= color_accuracy(sources, written, wanted, self.mask, language)
        found.scores["failed_calls"] = sum(map(len, outputs.failures.values()))
        if self._incorrect(split):
            found.scores |= contrastive_scores(self._hits(split, answers, readings), split.groups)
        return found

    def _outputs(self, split: Split, readings: Readings, answers: Answers) -> SplitOutputs:
        faults = faults_of(readings[RIGHT])
        if len(faults) == len(split):
            raise InputError(
                f"{self.config.audit.label} translated no sentence of {split.name}. Of the "
                f"replies, {counted_causes(faults)}. Leave it out with audit_splits."
            )
        asked = self._asked[split.name]
        sources = [call.source for call in asked.translating[RIGHT]]
        outputs = SplitOutputs(sources, wrong_rows=self._wrong_rows(split))
        for images, replies in readings.items():
            scored, steps = texts.as_scored(self.system, texts_of(replies), split)
            outputs.translations[images] = scored
            outputs.failures[images] = [
                row for row, reply in enumerate(replies) if isinstance(reply, Failure)
            ]
            if images == RIGHT:
                outputs.steps = steps
            if asked.scoring:
                outputs.nll[images] = np.array([answers[call] for call in asked.scoring[images]])
        return outputs
