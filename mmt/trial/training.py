"""A trial that trains a model, and scores it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.vocabulary import Codec
from mmt.errors import MissingFeatures
from mmt.fusions import PHRASES, fusion_of
from mmt.model.network import Sizes
from mmt.objectives import objective_of, stages_of
from mmt.resolve import idle_keys, overruled
from mmt.speed import kernels
from mmt.speed.hardware import Hardware
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import HELD_OUT_SET, Judged, Result, Traits, first_test_set
from mmt.support.console import say
from mmt.training.averaging import kept_weights
from mmt.training.cautions import reopened_gates
from mmt.training.checkpoints import StageFolder
from mmt.training.trainer import Trainer
from mmt.translation.evaluate import evaluate
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import Translator
from mmt.trial import build, inputs
from mmt.trial.base import Identity, Trial, mask_facts
from mmt.trial.card_memory import need_of
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.extraction import FeatureSet, to_extract
from mmt.trial.held_out import with_test_sentences
from mmt.trial.identity import identify
from mmt.trial.inputs import Files
from mmt.trial.outdated import set_aside_outdated
from mmt.trial.parts import Part, Parts, RecordingWatcher
from mmt.trial.plugin_check import check_plugin, warnings_to_store
from mmt.trial.progress import ProgressLog
from mmt.trial.provenance import Provenance, hub_revisions
from mmt.trial.stored_outputs import add_scores, write_outputs
from mmt.trial.timing import Timing, time_trial
from mmt.vision.banks import Bank
from mmt.vision.sources import parse_features

UPDATES_PER_EPOCH = 100  # a rough figure, used only to order trials
BACKBONE_PHRASES = {"transformer": "a Transformer", "lstm": "an LSTM translator"}
CONTROL_PHRASES = {
    "noise": "fixed random numbers in place of each image",
    "matched_noise": "random numbers of the real features' scale in place of each image",
    "shuffled": "another sentence's image, in training too",
}
OBJECTIVE_PHRASES = {"mle": "", "a2c": ", and trained further by reinforcement (A2C)"}


class TrainingTrial(Trial[Config]):
    def __init__(self, config: Config, data: DataFolder) -> None:
        super().__init__(config, with_test_sentences(data, config.system.min_test_sentences))

    @classmethod
    def traits(cls, config: Config) -> Traits:
        is_real = config.images is not None and not parse_features(config.images.features)[0]
        return Traits(
            phrase=_phrase(config),
            judged=Judged.AGAINST_RIVALS if is_real else Judged.NOT,
            own_image=fusion_of(config).kind.own_image,
            trains=not config.trains_nothing,
            untouched=dict(backbone_of(config).kind.untouched),
        )

    @classmethod
    def idle_keys(cls, config: Config) -> set[str]:
        return idle_keys(config)

    @classmethod
    def overruled(cls, given: Mapping[str, Any], config: Config) -> list[str]:
        return overruled(given, config)

    @classmethod
    def former_forms(cls, config: Config) -> list[Mapping[str, str]]:
        return list(fusion_of(config).kind.former_forms)

    @cached_property
    def identity(self) -> Identity | None:
        return identify(self.config, self.data)

    @cached_property
    def facts(self) -> dict[str, Any]:
        config = self.config
        facts = {
            key: value for options in config.sections() for key, value in options.hashed().items()
        }
        facts |= {f"{key} code": plug_in.identity for key, plug_in in config.plug_ins.items()}
        revisions = {
            key: getattr(component.kind, "revision", 1)
            for key, component in config.components.items()
        }
        revisions["fusion"] = fusion_of(config).kind.revision_with(config.fusion)
        for number in [*revisions.values(), *(stage.revision for stage in stages_of(config))]:
            if number != 1:
                facts.setdefault("revisions", []).append(number)
        if revision := backbone_of(config).kind.base_revision():
            facts["backbone code"] = revision
        if HELD_OUT_SET not in self.data.splits(config.system.pair):
            facts.pop("min_test_sentences", None)
        return facts | mask_facts(config.system.mask)

    @property
    def missing_features(self) -> MissingFeatures | None:
        return self.data.missing_features(self.config)

    @property
    def has_real_features(self) -> bool:
        real = self.data.whole.features(self.config, real=True)
        return real is None or real.covers("train")

    def to_extract(self) -> tuple[FeatureSet | None, str | None]:
        return to_extract(self.config, self.data.whole)

    @cached_property
    def _unknown_letters(self) -> list[tuple[float, str]]:
        return inputs.unknown_letters(self.config, self.data)

    @property
    def _splits(self) -> dict[str, Split]:
        self.data.check_trainable(self.config.system.pair)
        return self.data.splits(self.config.system.pair)

    def text_faults(self) -> list[str]:
        validates = not self.config.trains_nothing
        overlap = inputs.overlap_faults(self.data, self._splits, validates=validates)
        return overlap + inputs.letter_faults(self._unknown_letters)

    def text_warnings(self) -> list[str]:
        lines = inputs.overlap_warnings(self._splits) + [told for _, told in self._unknown_letters]
        lines += inputs.image_warnings(self.config, self.data)
        if backbone_of(self.config).kind.codec.is_raw:
            lines += inputs.raw_form_warnings(self.data, self.config.system.pair)
        return lines

    def feature_sets(self) -> list[tuple[DataFolder, str, Files]]:
        return inputs.feature_sets(self.config, self.data)

    def card_share(self, card_bytes: float) -> float:
        return need_of(self.config, self.data).share(card_bytes)

    def cost(self, sharers: int = 1) -> float:
        config, training, objective = self.config, self.config.training, objective_of(self.config)
        limits = [training.max_updates, (training.max_epochs or 0) * UPDATES_PER_EPOCH]
        updates = UPDATES_PER_EPOCH * objective.cost()
        if objective.after_mle:
            updates += min(filter(None, limits), default=100 * UPDATES_PER_EPOCH) / sharers
        step = backbone_of(config).kind.cost(config.backbone) * fusion_of(config).kind.relative_cost
        return updates * step

    def time(self, store: Store, hardware: Hardware) -> Timing:
        return time_trial(self.config, self.data, store.retrievers, hardware)

    def fetch(self) -> None:
        backbone_of(self.config).kind.fetch()

    def check_plugins(self, store: Store, hardware: Hardware) -> list[str]:
        return check_plugin(self.config, self.data, store.retrievers, hardware)

    def outline(self, codec: Codec | None = None) -> dict[str, Any]:
        """What is known of it before it runs."""
        config, codec = self.config, codec or build.learn_codec(self.config, self.data)
        sizes = Sizes.of(codec, build.feature_shape(config, self.data))
        languages = dict(zip(config.system.pair.split("-"), sizes[:2], strict=True))
        return {
            "id": self.identity and self.identity.trial,
            "config": config.flat(),
            "vocabulary": sizes.target_words if codec.source is codec.target else languages,
            "parameters": build.count_parameters(config, sizes),
        }

    def _parts(self, store: Store) -> Parts:
        assert self.identity is not None
        return Parts(self.config, self.data, store, self.identity.trial, self.identity.stages)

    def parts(self, store: Store) -> list[Part]:
        return self._parts(store).in_order()

    def set_aside_outdated(self, store: Store, hardware: Hardware) -> bool:
        assert self.identity is not None
        return set_aside_outdated(self.config, self.data, store, self.identity)

    def run(
        self, store: Store, folder: TrialFolder, hardware: Hardware, origin: Provenance
    ) -> Result:
        config, data, parts = self.config, self.data, self._parts(store)
        if hardware.device.type == "cpu":
            kernels.build_ahead(hardware.dtype)
        splits = data.text(config)
        translator, banks = build.assemble(config, data, store.retrievers, hardware.device)
        origin.add(pretrained=hub_revisions(config), features=translator.origin)
        trainer = build.make_trainer(translator, splits, banks, hardware)
        known = self.outline(translator.codec)
        result = Result(
            id=folder.id,
            config=known["config"],
            vocabulary=known["vocabulary"],
            parameters=known["parameters"],
            status="done",
            scores={},
            stage_starts={},
            seconds=0,
            weights={},
            obstacles=translator.model.fusion.obstacles(banks.get("train")),
            warnings=warnings_to_store(config, data, store.retrievers),
        )
        if left_out := len(splits["train"]) - len(trainer.rows):
            limit = f"max_training_tokens={config.training.max_training_tokens}"
            long = f"{left_out:,} training pairs are left out, being longer than {limit}."
            result["warnings"].append(long)
        last_stage = self._train(trainer, result, store, parts.stages, origin)
        parts.trial.begin_record(last_stage)
        for warning in result["warnings"]:
            say(f"Warning: {warning}")
        if result["status"] == "done":
            translator.save(folder.model)
            self._keep_seen_features(translator, folder)
            self._score(result, translator, banks, folder)
        parts.trial.add_opened_files()
        return result

    def _train(
        self, trainer: Trainer, result: Result, store: Store, parts: list[Part], origin: Provenance
    ) -> Part | None:
        """Run or resume each stage, until one diverges. Return the last that it reached."""
        stages = stages_of(self.config)
        assert self.identity is not None
        log = ProgressLog(store.trial(self.identity.trial), len(stages))
        reached = None
        for stage, part in zip(stages, parts, strict=True):
            log.begin_stage()
            with store.locked(part.folder):
                place = StageFolder(part.folder)
                is_trained, is_begun = place.final.exists(), place.checkpoint.exists()
                origin.enter_stage(stage.name, part.folder.name, is_trained, is_begun)
                if not (is_trained or is_begun):
                    part.begin_record(reached)
                watcher = log if is_trained else RecordingWatcher(part, log)
                history = trainer.run(stage, place, watcher)
            reached = part
            if history[-1].get("diverged"):
                say(f"The loss is not finite in {stage.name} epoch {history[-1]['epoch']}.")
                result["status"] = "diverged"
                break
            result["warnings"] += reopened_gates(history)
            result["weights"][stage.name] = kept_weights(history[-1], stage.average_last)
        result["stage_starts"] = {history[0]["stage"]: history[0] for history in log.histories[1:]}
        result["epochs"] = log.history()[-1]["epoch"]
        return reached

    def _keep_seen_features(self, translator: Translator, folder: TrialFolder) -> None:
        source = self.data.features(self.config)
        if source and translator.needs_images and source.control != "noise":
            banks = {name: file.bank() for name, file in source.files.items()}
            SeenFeatures.of(banks, self.data.text(self.config)).write(folder.model)

    def _score(
        self, result: Result, translator: Translator, banks: dict[str, Bank], folder: TrialFolder
    ) -> None:
        splits = [split for name, split in self.data.text(self.config).items() if name != "train"]
        lacking = [s.name for s in splits if translator.needs_images and s.name not in banks]
        result["without_features"] = lacking
        for name in lacking:
            result["warnings"].append(f"{name} has no features, so it is not translated.")
            say(result["warnings"][-1])
        splits = [split for split in splits if split.name not in lacking]
        # Translating every split with wrong images would be slow.
        audited = first_test_set([split.name for split in splits if split.target])
        scored = {}
        for split in splits:
            say(f"Translating {split.name}")
            images = banks.get(split.name)
            scored[split.name] = evaluate(translator, split, images, split.name == audited)
        add_scores(result, scored)
        write_outputs(folder, scored, splits)

    def check_contrastive_set(self, contrastive: ContrastiveSet) -> None:
        contrastive.images_for(self.config, self.data)

    def contrastive_hits(
        self, contrastive: ContrastiveSet, store: Store, folder: TrialFolder
    ) -> tuple[np.ndarray, list[str]]:
        return contrastive.hits_of_model(self.config, self.data, store, folder), []


def _phrase(config: Config) -> str:
    system, labels = config.system, config.labels
    backbone = labels.get("backbone", system.backbone)
    if backbone_of(config).kind.untouched:
        backbone = f"the pretrained translator {backbone.removeprefix('hf:')}"
    elif backbone not in BACKBONE_PHRASES:
        backbone = f"the translator in {backbone}"
    backbone = BACKBONE_PHRASES.get(backbone, backbone)
    if config.trains_nothing:
        return f"{backbone}, as it comes"
    fusion = PHRASES.get(system.fusion, f"with the fusion in {labels.get('fusion')}")
    images = ""
    if config.images:
        control, name = parse_features(config.images.features)
        images = (
            f", given {CONTROL_PHRASES[control] if control else f'real images ({name} features)'}"
        )
    own = f", and trained with the objective in {labels.get('objective')}"
    return f"{backbone} {fusion}{images}{OBJECTIVE_PHRASES.get(system.objective, own)}"
