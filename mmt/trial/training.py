"""The trial that trains one of our own models with one seed, and scores it.

`run.py` and the grid, which runs many trials, use it through the methods that `Trial` in `base.py`
describes. A model has a *backbone*, which translates, and a *fusion*, which brings the image in. A
*control* is noise or shuffled images in place of the real ones. A *bank* holds image features.

Training has one or more *stages*, which the objective lists: one for likelihood, and up to three
for actor-critic learning (A2C). Each stage has a folder of its own, so trials that begin alike
train it only once. A *part* is such a folder, with a record of the files that made its work.
"""

from functools import cached_property
from typing import Any

import numpy as np

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.data.vocabulary import Codec
from mmt.fusions import fusion_of
from mmt.model.network import Sizes
from mmt.objectives import stages_of
from mmt.objectives.base import Row, Stage
from mmt.speed import kernels
from mmt.speed.hardware import Hardware
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import HELD_OUT_SET, Judged, Result, Traits, first_test_set, new_result
from mmt.support.console import say
from mmt.training.averaging import kept_weights
from mmt.training.cautions import reopened_gates
from mmt.training.checkpoints import StageFolder
from mmt.training.trainer import Trainer
from mmt.translation.evaluate import evaluate
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import Translator
from mmt.trial import build
from mmt.trial.base import Identity, Trial, mask_facts
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.demands import Demands, ModelDemands
from mmt.trial.held_out import with_test_sentences
from mmt.trial.identity import identify
from mmt.trial.inputs import Inputs, ModelInputs
from mmt.trial.outdated import set_aside_outdated
from mmt.trial.parts import Part, Parts, RecordingWatcher
from mmt.trial.plugin_check import check_plugin, warnings_to_store
from mmt.trial.progress import ProgressLog
from mmt.trial.provenance import Provenance, hub_revisions
from mmt.trial.stored_outputs import add_scores, write_outputs
from mmt.vision.banks import Bank
from mmt.vision.sources import parse_features


class TrainingTrial(Trial[Config]):
    """One training of a backbone, a fusion and an objective, with one seed."""

    def __init__(self, config: Config, data: DataFolder) -> None:
        super().__init__(config, with_test_sentences(data, config.system.min_test_sentences))

    # What it is

    @classmethod
    def traits(cls, config: Config) -> Traits:
        """Tell a report how to treat this system. Only one with real images gets a verdict.

        Text-only models and controls are the rivals that such a system must beat.
        """
        has_real_images = False
        if config.images:
            control, _ = parse_features(config.images.features)
            has_real_images = control is None
        return Traits(
            judged=Judged.AGAINST_RIVALS if has_real_images else Judged.NOT,
            own_image=fusion_of(config).kind.own_image,
            trains=not config.trains_nothing,
            untouched=dict(backbone_of(config).kind.untouched),
        )

    @cached_property
    def identity(self) -> Identity | None:
        return identify(self.config, self.data)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The settings that identify the system, with the version of any code that it names.

        They are stored with the trial, so that listings can name and group stored trials.
        """
        config = self.config
        facts: dict[str, Any] = {}
        for options in config.sections():
            facts |= options.hashed()
        for key, plug_in in config.plug_ins.items():
            facts[f"{key} code"] = plug_in.identity
        if revisions := self._raised_revisions():
            facts["revisions"] = revisions
        if pretrained_revision := backbone_of(config).kind.base_revision():
            facts["backbone code"] = pretrained_revision
        if HELD_OUT_SET not in self.data.splits(config.system.pair):
            facts.pop("min_test_sentences", None)  # it changed nothing
        return facts | mask_facts(config.system.mask)

    def _raised_revisions(self) -> list[int]:
        """List the revisions of its components and stages that a release has raised above 1.

        They keep results from before and after that release from being taken for one system.
        """
        config = self.config
        by_key = {}
        for key, component in config.components.items():
            by_key[key] = getattr(component.kind, "revision", 1)
        by_key["fusion"] = fusion_of(config).kind.revision_with(config.fusion)
        revisions = list(by_key.values()) + [stage.revision for stage in stages_of(config)]
        return [revision for revision in revisions if revision != 1]

    def outline(self, codec: Codec | None = None) -> dict[str, Any]:
        """Return the trial's id, its settings and its model's sizes, without training.

        A caller that has the subword vocabulary passes it as `codec`, so it is not learned again.
        """
        config = self.config
        codec = codec or build.learn_codec(config, self.data)
        sizes = Sizes.of(codec, build.feature_shape(config, self.data))
        vocabulary: int | dict[str, int] = sizes.target_words
        if codec.source is not codec.target:
            source_language, target_language = config.system.pair.split("-")
            vocabulary = {source_language: sizes.source_words, target_language: sizes.target_words}
        parameters = build.count_parameters(config, sizes)
        return super().outline() | {"vocabulary": vocabulary, "parameters": parameters}

    # What it needs

    @cached_property
    def inputs(self) -> Inputs:
        return ModelInputs(self.config, self.data)

    @property
    def demands(self) -> Demands:
        return ModelDemands(self.config, self.data)

    def fetch(self) -> None:
        backbone_of(self.config).kind.fetch()

    def check_plugins(self, store: Store, hardware: Hardware) -> list[str]:
        return check_plugin(self.config, self.data, store.retrievers, hardware)

    # What it has stored

    def _parts(self, store: Store) -> Parts:
        assert self.identity is not None
        return Parts(self.config, self.data, store, self.identity.trial, self.identity.stages)

    def parts(self, store: Store) -> list[Part]:
        return self._parts(store).in_order()

    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        assert self.identity is not None
        return set_aside_outdated(self.config, self.data, store, self.identity)

    # Running it

    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        """Build the model, train or resume each stage, and then save the model and score it."""
        parts = self._parts(store)
        if hardware.device.type == "cpu":
            kernels.build_ahead(hardware.dtype)
        splits = self.data.text(self.config)
        translator, banks = build.assemble(
            self.config, self.data, store.retrievers, hardware.device
        )
        origin.add(pretrained=hub_revisions(self.config), features=translator.origin)
        trainer = build.make_trainer(translator, splits, banks, hardware)

        result = self._result_before_training(translator, banks, store, folder)
        left_out = len(splits["train"]) - len(trainer.rows)
        if left_out:
            result["warnings"].append(
                f"{left_out:,} training pairs are left out, being longer than "
                f"max_training_tokens={self.config.training.max_training_tokens}."
            )
        last_stage = self._train(trainer, result, store, parts.stages, origin)
        # The trial records the files that made it, so that a later run can tell if they changed.
        parts.trial.begin_record(last_stage)
        for warning in result["warnings"]:
            say(f"Warning: {warning}")

        if result["status"] != "diverged":
            translator.save(folder.model)
            self._keep_seen_features(translator, folder)
            self._score(result, translator, banks, folder)
        parts.trial.add_opened_files()
        return result

    def _result_before_training(
        self, translator: Translator, banks: dict[str, Bank], store: Store, folder: TrialFolder
    ) -> Result:
        """Begin the result with what is known of the untrained model. Later steps fill it in."""
        outline = self.outline(translator.codec)
        result = new_result(folder.id, outline["config"])
        result["vocabulary"] = outline["vocabulary"]
        result["parameters"] = outline["parameters"]
        result["weights"] = {}
        result["obstacles"] = translator.model.fusion.obstacles(banks.get("train"))
        result["warnings"] = warnings_to_store(self.config, self.data, store.retrievers)
        return result

    def _train(
        self, trainer: Trainer, result: Result, store: Store, parts: list[Part], origin: Provenance
    ) -> Part | None:
        """Run or resume each stage until one diverges, and add what happened to `result`.

        Returns the part of the last stage that was reached.
        """
        stages = stages_of(self.config)
        assert self.identity is not None
        log = ProgressLog(store.trial(self.identity.trial), len(stages))
        reached = None
        for stage, part in zip(stages, parts, strict=True):
            log.begin_stage()
            with store.locked(part.folder):
                history = _run_stage(trainer, stage, part, reached, log, origin)
            reached = part
            last_epoch = history[-1]
            if last_epoch.get("diverged"):
                say(f"The loss is not finite in {stage.name} epoch {last_epoch['epoch']}.")
                result["status"] = "diverged"
                break
            result["warnings"] += reopened_gates(history)
            result["weights"][stage.name] = kept_weights(last_epoch, stage.average_last)

        # The first row of a stage's history is its validation before any training.
        result["stage_starts"] = {history[0]["stage"]: history[0] for history in log.histories[1:]}
        result["epochs"] = log.history()[-1]["epoch"]
        return reached

    def _keep_seen_features(self, translator: Translator, folder: TrialFolder) -> None:
        """Save a summary of the image features beside the model.

        `mmt translate` and audits can then refuse features that came from another vision network. A
        model that translates without images, or was trained on noise, gets no summary.
        """
        source = self.data.features(self.config)
        if source and translator.needs_images and source.control != "noise":
            banks = {name: file.bank() for name, file in source.files.items()}
            SeenFeatures.of(banks, self.data.text(self.config)).write(folder.model)

    def _score(
        self, result: Result, translator: Translator, banks: dict[str, Bank], folder: TrialFolder
    ) -> None:
        """Translate and score every split but training, and store the outputs."""
        splits = []
        result["without_features"] = []
        for name, split in self.data.text(self.config).items():
            if name == "train":
                continue
            if translator.needs_images and name not in banks:
                warning = f"{name} has no features, so it is not translated."
                say(warning)
                result["warnings"].append(warning)
                result["without_features"].append(name)
            else:
                splits.append(split)

        # Only one split is translated with wrong images too, since that is slow.
        split_for_wrong_images = first_test_set([split.name for split in splits if split.target])
        scored = {}
        for split in splits:
            say(f"Translating {split.name}")
            images = banks.get(split.name)
            translates_wrongly = split.name == split_for_wrong_images
            scored[split.name] = evaluate(translator, split, images, translates_wrongly)
        add_scores(result, scored)
        write_outputs(folder, scored, splits)

    def check_contrastive_set(self, contrastive: ContrastiveSet) -> None:
        """Refuse a contrastive set that lacks this model's images, by looking for them now."""
        contrastive.images_for(self.config, self.data)

    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        return contrastive.hits_of_model(self.config, self.data, store, folder), []


def _run_stage(
    trainer: Trainer,
    stage: Stage,
    part: Part,
    previous: Part | None,
    log: ProgressLog,
    origin: Provenance,
) -> list[Row]:
    """Train, resume or merely load one stage, whose folder is locked. Return its history."""
    stage_folder = StageFolder(part.folder)
    is_trained = stage_folder.final.exists()
    is_begun = stage_folder.checkpoint.exists()
    origin.enter_stage(stage.name, part.folder.name, is_trained, is_begun)
    if not (is_trained or is_begun):
        part.begin_record(previous)
    watcher = log if is_trained else RecordingWatcher(part, log)
    return trainer.run(stage, stage_folder, watcher)
