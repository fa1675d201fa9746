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
from mmt.evaluation.likelihood import measure
from mmt.model.network import Sizes
from mmt.objectives import stages_of
from mmt.scoring.records import Result, SentenceFigures, joined_signatures
from mmt.speed import kernels
from mmt.speed.cards import release_memory
from mmt.speed.hardware import Hardware
from mmt.support.console import say
from mmt.training import cautions
from mmt.training.checkpoints import StageFolder
from mmt.translation.translator import Translator
from mmt.trial import build
from mmt.trial.audit import AuditTrial
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity, identify
from mmt.trial.journal import Journal
from mmt.trial.provenance import Provenance, hub_revisions, provenance
from mmt.trial.rehearsal import rehearse_each
from mmt.trial.results_folder import Store, TrialFolder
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
) -> dict[str, Any]:
    """With `rehearse`, plug-ins are tried on a few sentences before anything is stored."""
    identity = identify(config, data)
    if identity is None:
        raise data.lack(config) or AssertionError
    if rehearse and (rerun or store.trial(identity.trial).result() is None):
        rehearse_each([config], data, store.retrievers, hardware)
    if rerun:
        store.set_aside([identity.trial], identity.stages)
    folder = store.trial(identity.trial)
    with store.locked(folder.path):
        result = folder.result()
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
        return audit.run(store, folder, hardware)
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
    )

    stages = stages_of(config)
    journal, warnings = Journal(folder, len(stages)), list[str]()
    for stage, stage_id in zip(stages, identity.stages, strict=True):
        journal.begin_stage()
        with store.locked(store.stage(stage_id)):
            place = StageFolder(store.stage(stage_id))
            origin.enter_stage(
                stage.name, stage_id, place.final.exists(), place.checkpoint.exists()
            )
            history = trainer.run(stage, place, journal)
        if history[-1].get("diverged"):
            say(f"The loss is not finite in {stage.name} epoch {history[-1]['epoch']}.")
            result["status"] = "diverged"
            break
        warnings += cautions.reopened_gates(history)
        if stage.average_last > 1 and history[-1]["epoch"] > 1:
            averaged = measure(translator, trainer.validation).mean
            warnings += cautions.worse_average(history, averaged, stage.average_last)
    else:
        translator.save(folder.model)
        _score(result, translator, splits, banks, folder)
    for warning in warnings:
        say(f"Warning: {warning}")
    result["warnings"] = warnings
    result["stage_starts"] = {history[0]["stage"]: history[0] for history in journal.histories[1:]}
    result["epochs"] = journal.history()[-1]["epoch"]
    result["seconds"] = time.perf_counter() - started
    return result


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
