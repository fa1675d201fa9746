"""One trial: return its stored result, resume it, or start it."""

import time
from contextlib import suppress
from traceback import format_exc
from typing import Any

from mmt.audit_keys import AuditConfig
from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.vocabulary import Codec
from mmt.errors import InputError, describe
from mmt.evaluation.evaluate import evaluate
from mmt.model.network import Sizes
from mmt.objectives import stages_of
from mmt.scoring.records import Result, SentenceFigures, joined_signatures
from mmt.speed import kernels
from mmt.speed.cards import release_memory
from mmt.speed.hardware import Hardware
from mmt.support.console import say
from mmt.training import cautions
from mmt.training.averaging import kept_weights
from mmt.training.checkpoints import StageFolder
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import Translator
from mmt.trial import build
from mmt.trial.audit import AuditTrial
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity, identify
from mmt.trial.inputs import check_inputs, input_warnings
from mmt.trial.journal import Journal
from mmt.trial.provenance import Provenance, hub_revisions, provenance
from mmt.trial.rehearsal import rehearse_each
from mmt.trial.results_folder import Store, TrialFolder
from mmt.trial.reuse import Reuse
from mmt.trial.size import count_parameters
from mmt.trial.system_facts import system_facts
from mmt.vision.banks import Bank


def outline(config: Config, data: DataFolder, codec: Codec | None = None) -> dict[str, Any]:
    """What is known of a trial before it runs."""
    identity, codec = identify(config, data), codec or build.learn_codec(config, data)
    sizes = Sizes.of(codec, build.feature_shape(config, data))
    languages = dict(zip(config.system.pair.split("-"), sizes[:2], strict=True))
    return {
        "id": identity and identity.trial,
        "config": config.flat(),
        "vocabulary": sizes.target_words if codec.source is codec.target else languages,
        "parameters": count_parameters(config, sizes),
    }


def run_trial(
    config: Config,
    data: DataFolder,
    store: Store,
    hardware: Hardware,
    rerun: bool = False,
    rehearse: bool = False,
    for_grid: bool = False,
) -> dict[str, Any]:
    """With `rehearse`, plug-ins are tried on a few sentences before anything is stored.

    The grid has called `check_inputs` and `set_aside_outdated` itself, and may prune its trials.
    """
    identity = identify(config, data)
    if identity is None:
        raise data.lack(config) or AssertionError
    if not for_grid:
        check_inputs(config, data, store)
    # The grid's check does not hold for a worker that began after an edit to the package.
    is_checked = for_grid and not Reuse(config, data, store, identity).has_stages_of_other_code
    if not (is_checked or rerun):
        set_aside_outdated(config, data, store, identity, hardware)
    if rehearse and (rerun or store.trial(identity.trial).result() is None):
        rehearse_each([config], data, store.retrievers, hardware)
    if rerun:
        store.set_aside([identity.trial], identity.stages)
    folder = store.trial(identity.trial)
    with store.locked(folder.path):
        result = folder.result()
        if not for_grid:
            folder.remove("grid")
        elif not folder.path.exists():
            folder.write("grid", {})
        if result is None:
            folder.remove("failure")
            try:
                result = _run(config, data, store, hardware, identity)
            except Exception as error:
                with suppress(OSError):  # the disk may be full
                    folder.write("failure", {"cause": describe(error), "traceback": format_exc()})
                raise
            finally:
                folder.remove("progress")
                release_memory(hardware.device)
            folder.write("result", result)
    has_model = result["status"] == "done" and not isinstance(config, AuditConfig)
    model = str(folder.model) if has_model else None
    return {**result} | {"folder": str(folder.path), "model": model}


def set_aside_outdated(
    config: Config, data: DataFolder, store: Store, identity: Identity, hardware: Hardware
) -> bool:
    """Leave only what running the trial would still give. Returns whether anything went."""
    if isinstance(config, AuditConfig):
        return AuditTrial(config, data).set_aside_outdated(store, hardware)
    return Reuse(config, data, store, identity).set_aside_outdated()


def _run(
    config: Config, data: DataFolder, store: Store, hardware: Hardware, identity: Identity
) -> Result:
    started, folder = time.perf_counter(), store.trial(identity.trial)
    origin = Provenance(
        store, folder, provenance(hardware, identity.data) | {"corpus": str(data.root)}
    )
    described = {"id": identity.trial, "config": config.flat(), "stages": identity.stages}
    folder.write("config", described | {"system": system_facts(config)})
    folder.write("progress", {"share": 0})
    if isinstance(config, AuditConfig):
        audit = AuditTrial(config, data)
        if audit.id != identity.trial:
            raise InputError(f"{config.audit.label} or the data changed just now. Run again.")
        origin.add(pretrained=audit.subject.revisions)
        result = audit.run(store, folder, hardware)
        result["warnings"] += input_warnings(config, data)
        return result
    if hardware.device.type == "cpu":
        kernels.build_ahead(hardware.dtype)
    splits = data.text(config)
    translator, banks = build.assemble(config, data, store.retrievers, hardware.device)
    origin.add(pretrained=hub_revisions(config), features=translator.origin)
    trainer = build.make_trainer(translator, splits, banks, hardware)
    known = outline(config, data, translator.codec)
    result = Result(
        id=identity.trial,
        config=known["config"],
        vocabulary=known["vocabulary"],
        parameters=known["parameters"],
        status="done",
        scores={},
        stage_starts={},
        seconds=0,
        weights={},
        obstacles=translator.model.fusion.obstacles(banks.get("train")),
    )

    stages, reuse = stages_of(config), Reuse(config, data, store, identity)
    journal, warnings = Journal(folder, len(stages)), [*reuse.probe.warnings]
    if left_out := len(splits["train"]) - len(trainer.rows):
        limit = f"max_training_tokens={config.training.max_training_tokens}"
        warnings.append(f"{left_out:,} training pairs are left out, being longer than {limit}.")
    for stage, stage_id in zip(stages, identity.stages, strict=True):
        journal.begin_stage()
        with store.locked(store.stage(stage_id)):
            place = StageFolder(store.stage(stage_id))
            origin.enter_stage(
                stage.name, stage_id, place.final.exists(), place.checkpoint.exists()
            )
            if not (place.final.exists() or place.checkpoint.exists()):
                reuse.record_stage(stage_id)
            history = trainer.run(stage, place, journal)
        if history[-1].get("diverged"):
            say(f"The loss is not finite in {stage.name} epoch {history[-1]['epoch']}.")
            result["status"] = "diverged"
            break
        warnings += cautions.reopened_gates(history)
        result["weights"][stage.name] = kept_weights(history[-1], stage.average_last)
    else:
        translator.save(folder.model)
        _keep_seen_features(translator, data, splits, folder)
        _score(result, translator, splits, banks, folder)
    for warning in warnings:
        say(f"Warning: {warning}")
    result["warnings"] = input_warnings(config, data) + warnings
    result["warnings"] += [
        f"{split} has no features, so it is not translated."
        for split in result.get("without_features", [])
    ]
    reuse.record_trial()
    result["stage_starts"] = {history[0]["stage"]: history[0] for history in journal.histories[1:]}
    result["epochs"] = journal.history()[-1]["epoch"]
    result["seconds"] = time.perf_counter() - started
    return result


def _keep_seen_features(
    translator: Translator, data: DataFolder, splits: dict[str, Split], folder: TrialFolder
) -> None:
    source = data.features(translator.config)
    if source and translator.needs_images and source.control != "noise":
        banks = {name: file.bank() for name, file in source.files.items()}
        SeenFeatures.of(banks, splits).write(folder.model)


def _score(
    result: Result,
    translator: Translator,
    splits: dict[str, Split],
    banks: dict[str, Bank],
    folder: TrialFolder,
) -> None:
    held_out = [split for name, split in splits.items() if name != "train"]
    skipped = [s.name for s in held_out if translator.needs_images and s.name not in banks]
    scored = [s.name for s in held_out if s.target and s.name not in skipped]
    audited = scored[:2][-1]  # the first test set; translating each with wrong images is slow
    signatures, result["without_features"] = {}, skipped
    figures: dict[str, SentenceFigures] = {}
    for split in held_out:
        if split.name in skipped:
            say(f"{split.name} has no features, so it is not translated.")
            continue
        say(f"Translating {split.name}")
        evaluation = evaluate(translator, split, banks.get(split.name), split.name == audited)
        folder.write_hypotheses(split.name, evaluation.hypotheses)
        if evaluation.as_written:
            folder.write_hypotheses(f"raw/{split.name}", evaluation.as_written)
        for images, translations in evaluation.with_other_images.items():
            folder.write_hypotheses(split.name, translations, images)
        if evaluation.scores:
            result["scores"][split.name] = evaluation.scores
            figures[split.name] = evaluation.figures
        signatures[split.name] = evaluation.signatures
        if split.name == audited:
            result["most_changed"] = evaluation.most_changed
    result["signatures"] = joined_signatures(signatures)
    folder.write_figures(figures)
