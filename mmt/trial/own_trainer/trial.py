"""The trial in which a user's own program, the *trainer*, trains one model with one seed.

We write the trainer's input folder, DATA, call it, and score the translations that it writes. It
may also write each sentence's negative log-likelihood (NLL). A *control* is noise or shuffled
images in place of the real ones. A *contrastive set* gives each sentence a correct and an incorrect
translation, and a *hit* is a sentence on which the model prefers the correct one.

`run.py` and the grid, which runs many trials, use this trial through the methods that `Trial` in
`trial/base.py` describes.
"""

import shutil
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmt.data.split import Split
from mmt.data.text_forms import Changed, as_plain_words, in_references_form
from mmt.errors import InputError, damaged
from mmt.scoring.contrastive import hits_by_outputs, hits_of
from mmt.scoring.metrics import mean_of
from mmt.scoring.split_scores import RIGHT, SplitOutputs, SplitScores, score_outputs, wrong_images
from mmt.scoring.word_accuracy import color_accuracy_of_text
from mmt.speed.hardware import Hardware
from mmt.store.folders import FORMAT, Store, TrialFolder
from mmt.store.records import HELD_OUT_SET, Judged, Result, Traits, new_result
from mmt.support.console import say
from mmt.support.files import digest, file_digest, write_json
from mmt.trial.base import Identity, Trial, mask_facts
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.demands import Demands
from mmt.trial.held_out import with_test_sentences
from mmt.trial.inputs import (
    Inputs,
    overlap_faults,
    overlap_warnings,
    raw_form_warnings,
    repeated_image_warnings,
)
from mmt.trial.own_trainer.contrastive import CONTRASTIVE, CORRECT, INCORRECT
from mmt.trial.own_trainer.files import TrainerFiles
from mmt.trial.own_trainer.job import Job
from mmt.trial.own_trainer.options import TrainerConfig
from mmt.trial.own_trainer.outputs import TrainerOutputs, read_outputs
from mmt.trial.own_trainer.process import RunFolder, call_trainer
from mmt.trial.parts import SHIPPED_MODULES, Part
from mmt.trial.provenance import Provenance
from mmt.trial.stored_outputs import add_scores, write_outputs
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import parse_features

SCORING_REVISION = 1  # raise it when a trainer's outputs are scored differently
STAGE = "trainer"  # the name of its one stage
CHECKED_TRAINING_LINES = 32  # that `mmt check` gives a trainer
CHECKED_OTHER_LINES = 4
CONTROL_PHRASES = {
    "noise": "noise in place of each image",
    "matched_noise": "random numbers of the real features' scale in place of each image",
    "shuffled": "another sentence's image, in training too",
}


class TrainerInputs(Inputs):
    """The text and the features that a user's trainer is given."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.config, job.data, job.feature_reader)
        self._job = job

    def text_faults(self) -> list[str]:
        return overlap_faults(self.data, self._job.splits)

    def text_warnings(self) -> list[str]:
        config = self._job.config
        lines = overlap_warnings(self._job.splits)
        if config.images:
            lines += repeated_image_warnings(self.data.splits_with_image_ids(config.system.pair))
        if config.program.trainer_raw:
            lines += raw_form_warnings(self.data, config.system.pair)
        return lines


class OwnTrainerTrial(Trial[TrainerConfig]):
    """One run of a user's trainer, with one seed and one kind of image."""

    def __init__(self, config: TrainerConfig, data: DataFolder) -> None:
        super().__init__(config, with_test_sentences(data, config.system.min_test_sentences))
        self.job = Job(config, self.data)

    @classmethod
    def traits(cls, config: TrainerConfig) -> Traits:
        """Tell a report how to treat this system. Only one with real images gets a verdict."""
        has_real_images = config.images is not None and config.images.control is None
        return Traits(
            judged=Judged.AGAINST_RIVALS if has_real_images else Judged.NOT,
            own_image="always",
            trains=True,
        )

    @cached_property
    def identity(self) -> Identity | None:
        """The ids of the trial and of the trainer's run, or None while features are missing.

        The two are apart, so that a change in our scoring does not run the trainer again.
        """
        if self.inputs.missing_features:
            return None
        run_id = self.job.identity
        return Identity(digest([run_id, SCORING_REVISION]), [run_id], self.job.hashes)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The settings that identify the system, with the hash of the trainer's script."""
        config = self.config
        # A contrastive set only adds sets to score, and makes no other system.
        facts = {key: value for key, value in config.flat().items() if "_contrastive" not in key}
        if HELD_OUT_SET not in self.job.splits:
            del facts["min_test_sentences"]
        return facts | {"trainer code": config.script_hash} | mask_facts(config.system.mask)

    @cached_property
    def inputs(self) -> Inputs:
        return TrainerInputs(self.job)

    @property
    def demands(self) -> Demands:
        return Demands(card_share=1)  # we cannot know better, and --gpus-per-trial overrules it

    # Its stored work

    def _run_folder(self, store: Store) -> RunFolder:
        return RunFolder(store.stage(self.job.identity))

    def parts(self, store: Store) -> list[Part]:
        """List the two folders of stored work: that of the trainer's run, and that of its
        scores.

        Each records the files that made it, so an edit of our scoring does not train again.
        """
        assert self.identity is not None
        files = TrainerFiles(self.config)
        run = self._run_folder(store)
        scored = store.trial(self.identity.trial).path
        return [
            Part(run.path, [run.out], [Job.__module__], files, unused=SHIPPED_MODULES),
            Part(scored, [scored / "result.json"], [__name__], files, unused=SHIPPED_MODULES),
        ]

    # Running it

    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        """Call the trainer unless an earlier run has finished, and score what it wrote."""
        training, scoring = self.parts(store)
        run = self._run_folder(store)
        origin.add(**self._origin())
        with store.locked(run.path):
            is_begun = training.holds_work
            is_trained = is_begun and run.finished.exists()
            origin.enter_stage(STAGE, run.path.name, is_trained, is_begun)
            if not is_begun:
                training.begin_record(earlier=None)
            if not is_trained:
                self._train(run, training, hardware)
            outputs = read_outputs(self.config.script, self.job.sets, run)
            write_json(run.finished, {"format": FORMAT})
        scoring.begin_record(training)
        return self._score(outputs, folder)

    def _origin(self) -> dict[str, Any]:
        """Describe the trainer and the source of its features, for the trial's provenance."""
        config = self.config
        origin: dict[str, Any] = {
            "trainer": {"name": config.script.name, "hash": config.script_hash},
            "given": self.job.variables["MMT_IMAGES"],
        }
        if config.images and not config.images.are_photos:
            feature_set = parse_features(config.images.features)[1]
            origin["features"] = recorded_origin(self.data.root, feature_set)
        return origin

    def _train(self, run: RunFolder, training: Part, hardware: Hardware) -> None:
        """Write DATA, call the trainer on it, and remove DATA again.

        A script that was edited after the command began is refused, since the id has its old hash.
        """
        script = self.config.script
        if file_digest(script) != self.config.script_hash:
            raise InputError(f"{script} was edited after the command began. Run it again.")
        training.add_opened_files()  # as they are before the trainer can write to any
        say(f"Running {script.name}. Its log is {run.log}")
        try:
            self.job.write(run.data)
            call_trainer(self.job, run, hardware)
        finally:
            training.add_opened_files()
            shutil.rmtree(run.data, ignore_errors=True)
            with suppress(OSError):
                run.out.rmdir()  # if it is empty, no work is stored that an edit could outdate

    def try_out(self, hardware: Hardware) -> str:
        """Run the trainer on a few sentences for `mmt check`, and return a line on what it did.

        After a failure, the temporary folder is kept, so that the user can read the log.
        """
        sets = []
        for text_set in self.job.sets:
            count = CHECKED_TRAINING_LINES if text_set.name == "train" else CHECKED_OTHER_LINES
            sets.append(text_set.taken(range(min(count, len(text_set.source)))))
        run = RunFolder(Path(tempfile.mkdtemp(prefix="mmt-check-")))
        self.job.write(run.data, sets)
        images = _images_phrase(self.config)
        say(f"Trying {self.config.script.name} with {images}. Its log is {run.log}")
        call_trainer(self.job, run, hardware, is_check=True)
        outputs = read_outputs(self.config.script, sets, run)
        shutil.rmtree(run.path, ignore_errors=True)

        translated = ", ".join(outputs.translations)
        scored = f"the NLL of {', '.join(outputs.nll)}" if outputs.nll else "no NLL"
        return f"{self.config.script.name} with {images}: translated {translated}; wrote {scored}"

    # Scoring it

    def _score(self, outputs: TrainerOutputs, folder: TrialFolder) -> Result:
        """Score each split, and store its translations and figures in the trial's folder."""
        lacking = self.job.without_images
        result = new_result(folder.id, self.config.flat())
        result["without_features"] = lacking
        result["warnings"] = [f"{name} has no images, so it is not translated." for name in lacking]
        splits = [self._with_image_ids(name) for name in self.job.own_sets if name != "train"]
        scored = {split.name: self._score_split(split, outputs) for split in splits}
        add_scores(result, scored)
        write_outputs(folder, scored, splits)
        if CONTRASTIVE in outputs.translations and self.job.contrastive:
            hits = self._contrastive_hits(outputs).tolist()
            folder.write("contrastive", {"hits": hits, "by_nll": bool(outputs.nll)})
        return result

    def _with_image_ids(self, name: str) -> Split:
        """Return a split that knows which lines share an image, to resample those as one."""
        split = self.job.splits[name]
        images = self.job.images.get(name)
        return split.with_image_ids(images.ids) if images else split

    def _score_split(self, split: Split, written: TrainerOutputs) -> SplitScores:
        """Score one split's translations, with its own images and with wrong ones.

        A split without references keeps its translations, and gets no scores.
        """
        text_set = self.job.own_sets[split.name]
        translations = written.translations[text_set.name]
        if split.target is None:
            return SplitScores(
                SplitOutputs(text_set.source, {RIGHT: as_plain_words(translations)[0]})
            )

        outputs = SplitOutputs(text_set.source)
        outputs.translations[RIGHT], outputs.steps = self._as_scored(translations, split)
        if text_set.name in written.nll:
            outputs.nll[RIGHT] = written.nll[text_set.name]
        for shuffle, copy in enumerate(self.job.wrong_sets.get(split.name, [])):
            assert copy.image_rows is not None
            lines, _ = self._as_scored(written.translations[copy.name], split)
            outputs.translations[wrong_images(shuffle)] = lines
            outputs.wrong_rows.append(copy.image_rows)

        language = self.job.languages[1]
        scores = score_outputs(outputs, split.references, language)
        if self.config.system.mask != "none":
            translations = outputs.translations[RIGHT]
            mask = self.data.mask(self.config)
            scores.scores |= color_accuracy_of_text(
                split.source, translations, split.references, split.references.raw, mask, language
            )
        return scores

    def _as_scored(self, translations: list[str], split: Split) -> Changed:
        """Join any subwords, and give the translations the references' case and tokenisation."""
        words, joining = as_plain_words(translations)
        lines, converting = in_references_form(words, split.references, self.job.languages[1])
        return lines, joining + converting

    def _contrastive_hits(self, outputs: TrainerOutputs) -> np.ndarray:
        """Return each contrastive sentence's hit.

        The model prefers the candidate with the lower NLL a token or, if the trainer wrote no NLL,
        the candidate that is nearer to its own translation.
        """
        assert self.job.contrastive is not None
        if outputs.nll:
            return hits_of(mean_of(outputs.nll[INCORRECT]) - mean_of(outputs.nll[CORRECT]))
        candidates = {text_set.name: text_set.target or [] for text_set in self.job.sets}
        translations, _ = as_plain_words(outputs.translations[CONTRASTIVE])
        return hits_by_outputs(translations, candidates[CORRECT], candidates[INCORRECT])

    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        """Return the hits that were stored when the trial ran, since its model cannot be loaded."""
        stored = folder.read("contrastive")
        if stored is None:
            raise damaged(folder.path / "contrastive.json", folder.remedy)
        warnings = []
        if not stored["by_nll"]:
            warnings.append(
                f"{self.config.script.name} wrote no NLL, so a contrastive sentence counts as "
                "right if its translation is nearer to the correct one than to the incorrect one."
            )
        return np.array(stored["hits"]), warnings


def _images_phrase(config: TrainerConfig) -> str:
    """Say which images a trial's trainer is given, for the messages of `mmt check`."""
    if config.images is None:
        return "no images"
    if config.images.control:
        return CONTROL_PHRASES[config.images.control]
    if config.images.are_photos:
        return "the real photos"
    return f"real images ({config.images.features} features)"
