"""One trial: return its stored result, resume it, or start it."""

import time
from contextlib import suppress
from traceback import format_exc
from typing import Any

import numpy as np

from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.vocabulary import Codec
from mmt.errors import InputError, describe
from mmt.evaluation.evaluate import evaluate
from mmt.model.network import Sizes
from mmt.objectives import stages_of
from mmt.objectives.base import Learner
from mmt.speed.hardware import Hardware
from mmt.support.console import say
from mmt.training.checkpoints import StageFolder
from mmt.training.trainer import Trainer
from mmt.translation.translator import Translator
from mmt.trial import build
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity, identify
from mmt.trial.journal import Journal
from mmt.trial.provenance import provenance
from mmt.trial.results_folder import Store, TrialFolder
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
        "parameters": build.count_parameters(config, sizes),
    }


def run_trial(
    config: Config, data: DataFolder, store: Store, hardware: Hardware, rerun: bool = False
) -> dict[str, Any]:
    identity = identify(config, data)
    if identity is None:
        raise data.lack(config) or AssertionError
    if rerun:
        store.set_aside([identity.trial], identity.stages)
    folder = store.trial(identity.trial)
    with store.locked(folder.path):
        result = folder.read("result")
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
            folder.write("result", result)
    result.pop("format", None)
    model = str(folder.model) if result["status"] == "done" else None
    return result | {"folder": str(folder.path), "model": model}


def _run(
    config: Config, data: DataFolder, store: Store, hardware: Hardware, identity: Identity
) -> dict[str, Any]:
    started, folder = time.perf_counter(), store.trial(identity.trial)
    folder.write(
        "config", {"id": identity.trial, "config": config.flat(), "stages": identity.stages}
    )
    if folder.read("provenance") is None:
        folder.write("provenance", provenance(hardware, identity.data))
    folder.write("progress", {"share": 0})
    splits = data.splits(config.system.pair)
    translator, banks = build.assemble(config, data, store.retrievers, hardware.device)
    trainer = make_trainer(translator, splits, banks, hardware)
    result = outline(config, data, translator.codec) | {"status": "done", "scores": {}}

    stages = stages_of(config)
    journal = Journal(folder, len(stages))
    for stage, stage_id in zip(stages, identity.stages, strict=True):
        journal.begin_stage()
        with store.locked(store.stage(stage_id)):
            history = trainer.run(stage, StageFolder(store.stage(stage_id)), journal)
        if history[-1].get("diverged"):
            say(f"The loss is not finite in {stage.name} epoch {history[-1]['epoch']}.")
            result["status"] = "diverged"
            break
    else:
        translator.save(folder.model)
        result |= _score(translator, splits, banks, folder)
    starts = {history[0]["stage"]: history[0] for history in journal.histories[1:]}
    return result | {"stage_starts": starts, "seconds": time.perf_counter() - started}


def make_trainer(
    translator: Translator, splits: dict[str, Split], banks: dict[str, Bank], hardware: Hardware
) -> Trainer:
    config, val = translator.config, splits["val"]
    source, target = build.training_text(splits["train"])
    examples = translator.examples(source, target, banks.get("train"))
    limit = config.training.max_training_tokens
    longest = np.maximum(examples.source.lengths, examples.target.lengths) - 1
    rows = np.flatnonzero((longest > 0) & (longest <= limit))
    if not len(rows):
        raise InputError(f"Every training pair is longer than max_training_tokens={limit}.")
    if left_out := len(examples) - len(rows):
        say(f"Leaving out {left_out:,} training pairs longer than max_training_tokens={limit}.")
    critic = build.mirror(translator) if config.reinforcement else None
    learner = Learner(translator.model, critic, translator.codec, examples, target)
    validation = translator.examples(val.source, val.target, banks.get("val"))
    return Trainer(translator, learner, rows, validation, val.target or [], hardware)


def _score(
    translator: Translator, splits: dict[str, Split], banks: dict[str, Bank], folder: TrialFolder
) -> dict[str, Any]:
    held_out = [split for name, split in splits.items() if name != "train"]
    skipped = [s.name for s in held_out if translator.needs_images and s.name not in banks]
    scored = [s.name for s in held_out if s.target and s.name not in skipped]
    audited = scored[:2][-1]  # the first test set; translating each with wrong images is slow
    result: dict[str, Any] = {"scores": {}, "signatures": {}, "without_features": skipped}
    sentences: dict[str, np.ndarray] = {}
    for split in held_out:
        if split.name in skipped:
            say(f"{split.name} has no features, so it is not translated.")
            continue
        say(f"Translating {split.name}")
        evaluation = evaluate(translator, split, banks.get(split.name), split.name == audited)
        folder.write_hypotheses(split.name, evaluation.hypotheses)
        if evaluation.scores:
            result["scores"][split.name] = evaluation.scores
        result["signatures"] |= evaluation.signatures
        sentences |= {f"{split.name} {name}": value for name, value in evaluation.sentences.items()}
        if split.name == audited:
            result["most_changed"] = evaluation.most_changed
    folder.write_sentences(sentences)
    return result
