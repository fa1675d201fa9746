"""Trying a plug-in on a few sentences, so that its mistakes show before anything long starts."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmt.config import Config
from mmt.data.batching import shift_right
from mmt.data.corpus import Split
from mmt.errors import InputError
from mmt.fusions.base import Fusion
from mmt.model import contract, hooks
from mmt.model.mixture import per_image
from mmt.model.network import ACTOR, Model
from mmt.objectives import stages_of
from mmt.objectives.base import Row, Stage
from mmt.plugins.blame import blamed, fault
from mmt.resolve import KEYS
from mmt.speed.hardware import Hardware, borrowing
from mmt.store.records import EXTRA_LOSS
from mmt.training.trainer import Trainer
from mmt.translation.translator import Translator
from mmt.trial import build
from mmt.trial.data_folder import DataFolder

SENTENCES = 5


def check_plugin(config: Config, data: DataFolder, shared: Path, hardware: Hardware) -> list[str]:
    """One update of each stage, a translation, and a save and load. Returns any warnings."""
    try:
        with borrowing(hardware.device):
            trainer = _small_trainer(config, data, shared, hardware)
            warnings = _try_stages(trainer)
            _check_steps(trainer.translator.model, trainer)
            trainer.translator.search(trainer.validation)
            with tempfile.TemporaryDirectory() as scratch:
                trainer.translator.save(Path(scratch, "model"))
                Translator.load(Path(scratch, "model"), hardware.device, trust_code=True)
    except InputError:
        raise
    except Exception as error:
        raise blamed(error, config.plug_ins.values()) from None
    return warnings


def warnings_to_store(config: Config, data: DataFolder, shared: Path) -> list[str]:
    """Return the warnings about a trial's plug-ins, for its result."""
    if not config.plug_ins:
        return []
    cpu = Hardware(torch.device("cpu"))
    try:
        with borrowing(cpu.device), torch.enable_grad():
            return _try_stages(_small_trainer(config, data, shared, cpu))
    except Exception:  # a plug-in may need a card, and training shows any other fault
        return []


def _try_stages(trainer: Trainer) -> list[str]:
    """Train each stage for one update, and warn of what a plug-in declares and does not train."""
    model, config = trainer.translator.model, trainer.translator.config
    warnings = _unknown_recipes(config)
    for stage in stages_of(config):
        if stage.trains:
            last_row = trainer.try_stage(stage)[-1]
            warnings += _dropped_losses(model.fusion, stage, last_row)
    return warnings + _idle_parts(model, trainer)


def _small_trainer(config: Config, data: DataFolder, shared: Path, hardware: Hardware) -> Trainer:
    """The trial's untrained model, with a few sentences to train and to validate on."""
    translator, banks = build.assemble(config, data, shared, hardware.device)
    splits = {name: data.text(config)[name] for name in ("train", "val")}
    rows = {name: _varied_rows(split) for name, split in splits.items()}
    small = {name: split.taken(rows[name]) for name, split in splits.items()}
    few = {name: banks[name].taken(np.array(rows[name])) for name in rows if name in banks}
    training = config.training.model_copy(update={"max_training_tokens": 10**6})
    translator = replace(translator, config=replace(config, training=training))
    return build.make_trainer(translator, small, few, hardware)


def _varied_rows(split: Split) -> list[int]:
    """Short sentences of several lengths, so that there is padding."""
    assert split.target is not None
    lengths = [len(f"{a} {b}".split()) for a, b in zip(split.source, split.target, strict=True)]
    order = np.argsort(lengths, kind="stable")
    return order[np.linspace(0, len(order) // 2, SENTENCES, dtype=int)].tolist()


def _dropped_losses(fusion: Fusion, stage: Stage, row: Row) -> list[str]:
    if ACTOR not in stage.trains:
        return []
    absent = [name for name in fusion.extra_loss_weights if EXTRA_LOSS + name not in row]
    warnings = [
        fault(
            fusion,
            "extra_loss_weights",
            f"names '{name}', but the {stage.name} stage trains without it. `forward` must return "
            "it in `Fused.losses`, in eval mode too, and the stage must call `model.loss`",
        )
        for name in absent
    ]
    share_is_set = "auxiliary_share" in vars(fusion) or fusion.auxiliary_share
    if f"{EXTRA_LOSS}auxiliary" in row and not (
        share_is_set or "auxiliary" in fusion.extra_loss_weights
    ):
        problem = "returns `auxiliary`, which is not trained on, since `auxiliary_share` is not set"
        warnings.append(fault(fusion, "forward", problem))
    return list(map(str, warnings))


def _unknown_recipes(config: Config) -> list[str]:
    known = KEYS | config.flat().keys()
    return [
        str(fault(plug_in.kind, "recipes", f"sets '{key}', which is not a key"))
        for plug_in in config.plug_ins.values()
        for recipe in getattr(plug_in.kind, "recipes", {}).values()
        for key in recipe.keys() - known
    ]


def _idle_parts(model: Model, trainer: Trainer) -> list[str]:
    """Those of the fusion that the loss does not depend on, as when a method's name is misspelt."""
    trained = {name: p for name, p in model.fusion.named_parameters() if p.requires_grad}
    if not trained:
        return []
    batch = trainer.learner.examples.batch(trainer.rows)
    mask = model.real(batch.target)
    loss = model.train().loss(batch, mask, mask)[0]
    gradients = torch.autograd.grad(loss, [*trained.values()], allow_unused=True)
    idle = (name.split(".")[0] for name, g in zip(trained, gradients, strict=True) if g is None)
    problem = "has parameters that the loss does not depend on, so they will not learn"
    return [str(fault(model.fusion, name, problem)) for name in dict.fromkeys(idle)]


@torch.no_grad()
def _check_steps(model: Model, trainer: Trainer) -> None:
    """A decoder that looks ahead in training would learn to cheat, and translate nonsense."""
    batch = trainer.validation.batch(np.arange(len(trainer.validation)))
    fused = model.eval().encode(batch)
    whole = model.decode(fused, batch.target)
    if not whole.equal(model.decode(fused, batch.target)):
        return  # it is random, or has diverged
    decoder: Any = model.decoder(fused)
    state = decoder.start(fused.memories)
    prefix = per_image(shift_right(batch.target, model.specials), fused.log_prior)
    for tokens, expected in zip(prefix.unbind(1), whole.unbind(1), strict=True):
        states, state = decoder.step(tokens, state)
        contract.check_states(model.backbone, "step", states, expected.shape)
        if (states - expected).abs().max() <= 0.01 * expected.abs().max():
            continue
        for method in hooks.enters_decoder(model.fusion):
            problem = "must treat each position by itself, but one state depends on the others"
            raise fault(model.fusion, method, problem)
        problem = "must give the states that `decode` gives, and `decode` must see no later token"
        raise fault(model.backbone, "step", problem)
