"""The trial that trains nothing: it tests whether a finished system uses its images.

Such an *audit* makes *calls* to the system, each about one sentence with the right image, a wrong
one, a blank, noise or none. The *answers* are stored where a training trial keeps a stage of its
training, and all audits of that system share them. The trial's own folder has the scores that
follow from those answers. A *doubt* is a reply that is scored, but may be no translation.

`mmt audit` and the grid, which runs many trials, use `AuditTrial` through the methods of `Trial`
and `StoredAnswers` in `base.py`. To *set aside* stored work is to move it out of the way.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from mmt.auditing.answers import Answers, Call, set_aside_answers
from mmt.auditing.audited_set import AuditedSet
from mmt.auditing.lookup import audited_system
from mmt.auditing.options import AuditConfig
from mmt.auditing.questions import Questions, ask_all, reading_warnings
from mmt.auditing.repeating import note_code, set_aside_changed
from mmt.auditing.system import AuditedSystem
from mmt.data.split import Split
from mmt.errors import unknown
from mmt.scoring.split_scores import SplitScores
from mmt.speed.hardware import Hardware, choose
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import Judged, Result, Status, Traits, new_result
from mmt.support.files import digest
from mmt.trial.base import Identity, StoredAnswers, Trial, mask_facts
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.demands import Demands
from mmt.trial.inputs import Files, Inputs, feature_sets, raw_form_warnings
from mmt.trial.progress import ProgressLog
from mmt.trial.provenance import Provenance, code_versions
from mmt.trial.stored_outputs import add_scores, write_outputs
from mmt.vision.extraction import recorded_origin
from mmt.vision.photo_sources import Photo, PhotoSource
from mmt.vision.photos import check_boxes
from mmt.vision.sources import FeatureSource, parse_features

REVISION = 1  # Raise it when what is asked changes. A change in scoring is noticed by itself.
SCORING_LIBRARIES = ("numpy", "sacrebleu", "sacremoses", "py3langid")
SCORE_TOLERANCE = 1e-6  # relative, between a stored score and today's


class AuditInputs(Inputs):
    """The text of an audit, and any features that it gives to a model of ours."""

    def __init__(self, config: AuditConfig, data: DataFolder, system: AuditedSystem) -> None:
        super().__init__(config, data)
        self._system = system
        self._is_given_photos = bool(config.audit.audit_photos)

    def text_warnings(self) -> list[str]:
        return raw_form_warnings(self.data, self.config.system.pair)

    def feature_sets(self) -> list[tuple[DataFolder, str, Files]]:
        """List the stored features that a model of ours is given, so that they are checked.

        The list is empty for any other system, and where the user has named photos in their place.
        """
        trained = None if self._is_given_photos else self._system.trained_config()
        return feature_sets(trained, self.data) if trained else []


class AuditTrial(Trial[AuditConfig]):
    """The audit of one finished system, on the validation and test sets of one corpus."""

    def __init__(self, config: AuditConfig, data: DataFolder) -> None:
        super().__init__(config, data.whole)
        self.system = audited_system(config)
        self._is_started = False

    # What it is

    @classmethod
    def traits(cls, config: AuditConfig) -> Traits:
        return Traits(Judged.AGAINST_ITSELF, own_image="always", trains=False)

    @cached_property
    def identity(self) -> Identity:
        """The trial's id. In place of a stage of training, it lists the folder of answers."""
        hashes = {audited.name: audited.content_hashes() for audited in self.sets}
        draws = [self.config.system.audit_shuffles, self.config.audit.audit_seed]
        mask = self.data.mask(self.config).to_json()
        deciding = [REVISION, self.system.identity, mask, draws, hashes]

        # These two count only where there are any, so that earlier audits keep their ids.
        with_copies = [audited for audited in self.sets if audited.has_copied_images]
        if with_copies:
            deciding.append({audited.name: audited.conditions.names for audited in with_copies})
        if self.config.audit.reading:
            deciding.append(self.config.audit.reading)
        return Identity(digest(deciding), [self.system.identity], hashes)

    @property
    def facts(self) -> dict[str, Any]:
        """The settings that tell this audit from others, for listings of the stored trials."""
        options = self.config.audit
        keys = ["pair", "mask", "audit_shuffles", "audit_seed", "audit_splits", *options.deciding]
        if options.audit_limit:
            keys.append("audit_limit")
        keys += options.reading

        settings = self.config.flat()
        facts = {key: settings[key] for key in keys}
        facts |= {"audit": options.label, "audit code": self.system.identity}
        return facts | mask_facts(self.config.system.mask)

    # What it needs

    @cached_property
    def inputs(self) -> Inputs:
        return AuditInputs(self.config, self.data, self.system)

    @property
    def demands(self) -> Demands:
        return Demands(self.config.audit.card_share)

    @cached_property
    def sets(self) -> list[AuditedSet]:
        """The audited splits, each with the images that the system is shown."""
        features = self._usable_features()
        as_written = self.data.raw_splits(self.config.system.pair)
        mask = self.data.mask(self.config)
        sets = []
        for split in self._chosen_splits():
            conditions = self.system.conditions(split, self._photo_source, features)
            sets.append(AuditedSet(self.system, split, as_written[split.name], conditions, mask))
        return sets

    def _chosen_splits(self) -> list[Split]:
        """Return the splits that `audit_splits` names, which by default are all but training.

        A split that has no references, or that the mask does not cover, cannot be scored. Naming
        such a split is refused.
        """
        without_mask = self.data.unmasked(self.config)
        usable = {}
        for name, split in self.data.splits(self.config.system.pair).items():
            if split.target and name not in without_mask:
                usable[name] = split

        requested_names = self.config.audit.audit_splits
        wanted = usable.keys() - {"train"}
        if requested_names != "all":
            wanted = {name.strip() for name in requested_names.split("+")}
        if missing := wanted - usable.keys():
            raise unknown("split with references", min(missing), usable)
        return [split for name, split in usable.items() if name in wanted]

    @cached_property
    def _photo_source(self) -> PhotoSource:
        """The photos that the user named, or else the corpus's own."""
        if photos := self.config.audit.audit_photos:
            return PhotoSource.at([Path(photos)])
        return self.data.photo_source(self.config.system.pair)

    def _usable_features(self) -> FeatureSource | None:
        """Return the corpus's stored features, if the system is a model of ours that reads them.

        Return None for any other system, if the user has named photos, or if the stored features
        came from another vision network than the model's. The audit then starts from the photos.
        """
        trained = self.system.trained_config()
        if trained is None or self.config.audit.audit_photos:
            return None
        features = self.data.features(trained, real=True)
        if trained.images and features and features.files:
            _, feature_set = parse_features(trained.images.features)
            if not self.system.takes_features_of(recorded_origin(self.data.root, feature_set)):
                return None
        return features

    # Its calls, and their stored answers

    def questions(self, hardware: Hardware) -> list[Questions]:
        """Return each set's calls. They depend on the system, which is started first."""
        if not self._is_started:
            self.system.start(hardware)
            self._is_started = True
        return [audited.questions for audited in self.sets]

    def _calls(self, hardware: Hardware) -> list[Call]:
        """List the calls about all the audited sets, whether or not they have stored answers."""
        calls: list[Call] = []
        for questions in self.questions(hardware):
            calls += questions
        return calls

    def _answers_folder(self, store: Store) -> Path:
        return store.stage(self.system.identity)

    @property
    def answers(self) -> StoredAnswers:
        """This trial itself, which has the methods of `StoredAnswers`."""
        return self

    def calls_left(self, store: Store, hardware: Hardware) -> int:
        """Count the calls that have no stored answer, for `mmt audit --dry-run`."""
        stored = Answers(self._answers_folder(store))
        return len(stored.missing(self._calls(hardware)))

    def paid_calls(self, store: Store) -> int:
        """Count the calls that are left, so that the grid can warn of their cost. 0 if free."""
        return self.calls_left(store, choose("cpu")) if self.system.is_paid else 0

    def check_answers(self, store: Store, hardware: Hardware) -> None:
        """Repeat some stored calls, and set the answers aside if the system has changed."""
        if self._answers_folder(store).exists():
            set_aside_changed(self.system, self._calls(hardware), store)

    def set_aside_answers(self, store: Store, hardware: Hardware) -> None:
        """Set aside the stored answers to its own calls, for `--rerun`."""
        if self._answers_folder(store).exists():
            set_aside_answers(self.system, self._calls(hardware), store)

    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        """Set the stored result aside, unless today's scoring of the answers gives the same.

        A result whose answers are no longer all stored is set aside too. Returns whether the result
        was set aside, which is false for a trial that has not finished.
        """
        folder = store.trial(self.identity.trial)
        if folder.status() != Status.DONE:
            return False
        stored = Answers(self._answers_folder(store))
        is_answered = not stored.missing(self._calls(hardware))
        if is_answered and self._follows_from(stored, folder.read_if_whole("result"), store):
            return False
        store.set_aside([folder.id], [])
        return True

    def _follows_from(self, answers: Answers, result: Mapping[str, Any], store: Store) -> bool:
        """Say whether today's code gives this result from these answers.

        Scoring takes as long as all the rest of a finished audit, so the finding is cached.
        """

        def score_again() -> np.ndarray:
            todays_result, _ = self._score(answers)
            return np.array(_are_alike(todays_result, result))

        return bool(store.cached(self._scoring_key(answers, result), score_again))

    def _scoring_key(self, answers: Answers, result: Mapping[str, Any]) -> list[Any]:
        """Return the cache key of `_follows_from`, which holds all that decides its outcome."""
        figures = [result.get(part) for part in ("scores", "failures", "doubts")]
        libraries = [metadata.version(library) for library in SCORING_LIBRARIES]
        code = [code_versions()["source"], libraries]
        return ["audit scoring", self.identity.trial, answers.content_hash(), code, figures]

    # Running it

    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        """Make the calls that have no answer yet, score all answers, and store the outputs."""
        origin.add(pretrained=self.system.revisions, given=self.sets[0].conditions.image_form)
        questions = self.questions(hardware)
        warnings = check_boxes(self._photos())
        answers_folder = self._answers_folder(store)
        with store.locked(answers_folder):
            answers = Answers(answers_folder)
            if not answers.path.exists():
                note_code(self.system, answers_folder)
            ask_all(answers, questions, ProgressLog(folder).share_done)

        result, scored = self._score(answers)
        # Note that this result follows from the answers, so the next run need not score again.
        store.cached(self._scoring_key(answers, result), lambda: np.array(True))
        write_outputs(folder, scored, [audited.split for audited in self.sets])
        result["warnings"] += warnings
        return result

    def _photos(self) -> list[Photo]:
        """List the photos of the audited lines, if the corpus has any."""
        photos = []
        for audited in self.sets:
            if audited.split.images and self._photo_source:
                photos += self._photo_source.photos(audited.split.images)
        return photos

    def _score(self, answers: Answers) -> tuple[Result, dict[str, SplitScores]]:
        """Return the result that these answers give, and each set's outputs and counts."""
        readings = {audited.name: audited.questions.read(answers) for audited in self.sets}
        doubts = {}
        for audited in self.sets:
            doubts[audited.name] = audited.questions.doubts(readings[audited.name])
        result = new_result(self.identity.trial, self.config.flat())
        result["parameters"] = self.system.parameters
        result["without_features"] = []
        result["failures"] = {}
        result["doubts"] = {}
        result["warnings"] = reading_warnings(list(readings.values()), list(doubts.values()))

        scored = {}
        for audited in self.sets:
            name = audited.name
            scored[name] = audited.score(answers, readings[name])
            result["failures"][name] = scored[name].outputs.failures
            doubtful_rows = {images: list(rows) for images, rows in doubts[name].items()}
            if any(doubtful_rows.values()):
                result["doubts"][name] = doubtful_rows
            if len(audited.split) < len(audited.whole):
                share = f"{len(audited.split):,} of {len(audited.whole):,} lines"
                result["warnings"].append(f"Only the first {share} of {name} are audited.")
        add_scores(result, scored)
        return result, scored

    # On a contrastive set, whose ambiguous sentences each have a correct and an incorrect
    # translation. A *hit* is a sentence on which the system prefers the correct one.

    def audit_on(self, contrastive: ContrastiveSet) -> "AuditTrial":
        """Return the audit of the same system on a contrastive set."""
        pair = self.config.system.pair
        keys = {
            "audit_photos": contrastive.images or "",
            "audit_limit": None,
            "audit_splits": contrastive.split(pair).name,
        }
        config = replace(self.config, audit=self.config.audit.model_copy(update=keys))
        return AuditTrial(config, DataFolder(contrastive.folder(pair)))

    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        """Ask the system about a contrastive set, and return each line's hit and any warnings."""
        hits, warnings = self.audit_on(contrastive)._ask_for_hits(store)
        return hits, [f"{self.config.audit.label}: {warning}" for warning in warnings]

    def _ask_for_hits(self, store: Store) -> tuple[np.ndarray, list[str]]:
        """Make only the calls that contrastive accuracy needs. Return the hits and any warnings."""
        (audited,) = self.sets
        self.questions(choose("cpu"))  # which starts the system
        questions = audited.contrastive_questions()
        answers_folder = self._answers_folder(store)
        with store.locked(answers_folder):
            answers = Answers(answers_folder)
            ask_all(answers, [questions])
        readings = questions.read(answers)
        warnings = reading_warnings([readings], [questions.doubts(readings)])
        return audited.contrastive_hits(answers, readings), warnings


def _are_alike(result: Result, stored: Mapping[str, Any]) -> bool:
    """Say whether a stored result has this one's scores, failures and doubts."""
    if result["failures"] != stored.get("failures", {}):
        return False
    if result["doubts"] != stored.get("doubts", {}):
        return False
    for split, scores in result["scores"].items():
        for name, score in scores.items():
            stored_score = stored["scores"][split].get(name, math.nan)
            if not math.isclose(score, stored_score, rel_tol=SCORE_TOLERANCE):
                return False
    return True
