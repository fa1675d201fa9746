"""Tries a plug-in on a few sentences, so that its mistakes show before anything long starts.

A *plug-in* is a user's own backbone (the translation network), fusion (the module that brings the
image in), training objective or reward. A *stage* is one part of training. A mistake that would
crash a training run, or *trial*, or falsify its result is an error. One that only leaves a part
without effect is a warning. `mmt check` and the trials themselves call this module. Throughout,
`shared` is the folder in which trials keep the image retrievers that they share.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch

from mmt.config import Config
from mmt.data.batching import shift_right
from mmt.data.split import Split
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
from mmt.vision.banks import Bank

SENTENCES = 5
NO_TOKEN_LIMIT = 10**6
STEP_TOLERANCE = 0.01  # of the largest value in a decoder's state


def check_plugin(config: Config, data: DataFolder, shared: Path, hardware: Hardware) -> list[str]:
    """Try one update of each stage of training, a translation, and saving and loading the model.

    Returns any warnings. An exception is restated as an error that points into the user's code.
    """
    try:
        with borrowing(hardware.device):
            trainer = _small_trainer(config, data, shared, hardware)
            warnings = _try_stages(trainer)
            _check_decoding_by_steps(trainer)
            trainer.translator.search(trainer.validation)
            with tempfile.TemporaryDirectory() as scratch:
                model_folder = Path(scratch, "model")
                trainer.translator.save(model_folder)
                Translator.load(model_folder, hardware.device, trust_code=True)
    except InputError:
        raise
    except Exception as error:
        raise blamed(error, config.plug_ins.values()) from None
    return warnings


def warnings_to_store(config: Config, data: DataFolder, shared: Path) -> list[str]:
    """Return the warnings about a trial's plug-ins, to be stored with its result.

    The plug-ins are tried on the CPU. If that fails, the list is empty and nothing is raised.
    """
    if not config.plug_ins:
        return []
    cpu = Hardware(torch.device("cpu"))
    try:
        with borrowing(cpu.device), torch.enable_grad():
            return _try_stages(_small_trainer(config, data, shared, cpu))
    except Exception:  # The plug-in may need a GPU, and training will show any other fault.
        return []


def _try_stages(trainer: Trainer) -> list[str]:
    """Train each stage for one update, and warn of what a plug-in declares and does not train."""
    config = trainer.translator.config
    warnings = _unknown_recipe_keys(config)
    for stage in stages_of(config):
        if stage.trains:
            history = trainer.try_stage(stage)
            warnings += _untrained_losses(trainer.translator.model.fusion, stage, history[-1])
    return warnings + _idle_parts(trainer)


def _small_trainer(config: Config, data: DataFolder, shared: Path, hardware: Hardware) -> Trainer:
    """Build the trial's untrained model, with only a few sentences to train and to validate on."""
    translator, banks = build.assemble(config, data, shared, hardware.device)
    splits = data.text(config)
    small_splits: dict[str, Split] = {}
    small_banks: dict[str, Bank] = {}
    for name in ("train", "val"):
        rows = _varied_rows(splits[name])
        small_splits[name] = splits[name].taken(rows)
        if name in banks:
            small_banks[name] = banks[name].taken(np.array(rows))

    # None of so few sentences may be left out for its length.
    training = config.training.model_copy(update={"max_training_tokens": NO_TOKEN_LIMIT})
    translator = replace(translator, config=replace(config, training=training))
    return build.make_trainer(translator, small_splits, small_banks, hardware)


def _varied_rows(split: Split) -> list[int]:
    """Choose a few short sentences of different lengths, so that their batch has padding."""
    assert split.target is not None
    lengths = []
    for source, target in zip(split.source, split.target, strict=True):
        lengths.append(len(source.split()) + len(target.split()))
    shortest_first = np.argsort(lengths, kind="stable")
    across_shorter_half = np.linspace(0, len(shortest_first) // 2, SENTENCES, dtype=int)
    return shortest_first[across_shorter_half].tolist()


def _warning(owner: object, member: str, problem: str) -> str:
    """Word a warning as an error would be, with the user's file, class and member."""
    return str(fault(owner, member, problem))


def _untrained_losses(fusion: Fusion, stage: Stage, epoch: Row) -> list[str]:
    """Warn of each loss that the fusion declares or returns, but that the stage does not train on.

    `epoch` has the figures that the stage logged, among which is each loss that was computed.
    """
    if ACTOR not in stage.trains:  # The stage does not train the translation model at all.
        return []

    warnings = []
    for name in fusion.extra_loss_weights:
        if EXTRA_LOSS + name not in epoch:
            problem = (
                f"names '{name}', but the {stage.name} stage trains without it. `forward` must "
                "return it in `Fused.losses`, in eval mode too, and the stage must call "
                "`model.loss`"
            )
            warnings.append(_warning(fusion, "extra_loss_weights", problem))

    # A share of 0 that the fusion has set on itself is deliberate, as in an ablation.
    share_is_set = "auxiliary_share" in vars(fusion) or fusion.auxiliary_share
    is_a_named_loss = "auxiliary" in fusion.extra_loss_weights
    if f"{EXTRA_LOSS}auxiliary" in epoch and not share_is_set and not is_a_named_loss:
        problem = "returns `auxiliary`, which is not trained on, since `auxiliary_share` is not set"
        warnings.append(_warning(fusion, "forward", problem))
    return warnings


def _unknown_recipe_keys(config: Config) -> list[str]:
    """Warn of each unknown setting in a plug-in's `recipes`, which hold its defaults."""
    known_keys = KEYS | config.flat().keys()
    warnings = []
    for plug_in in config.plug_ins.values():
        for recipe in getattr(plug_in.kind, "recipes", {}).values():
            for key in recipe.keys() - known_keys:
                problem = f"sets '{key}', which is not a key"
                warnings.append(_warning(plug_in.kind, "recipes", problem))
    return warnings


def _idle_parts(trainer: Trainer) -> list[str]:
    """Warn of each part of the fusion that gets no gradient, as after a misspelt method name."""
    model = trainer.translator.model
    trainable = {}
    for name, parameter in model.fusion.named_parameters():
        if parameter.requires_grad:
            trainable[name] = parameter
    if not trainable:
        return []

    batch = trainer.learner.examples.batch(trainer.rows)
    mask = model.real(batch.target)
    loss, _ = model.train().loss(batch, mask, weights=mask)
    gradients = torch.autograd.grad(loss, list(trainable.values()), allow_unused=True)

    idle_parts: list[str] = []
    for name, gradient in zip(trainable, gradients, strict=True):
        part = name.split(".")[0]  # the fusion's own attribute that holds the parameter
        if gradient is None and part not in idle_parts:
            idle_parts.append(part)
    problem = "has parameters that the loss does not depend on, so they will not learn"
    return [_warning(model.fusion, part, problem) for part in idle_parts]


@torch.no_grad()
def _check_decoding_by_steps(trainer: Trainer) -> None:
    """Refuse a model that decodes a sentence differently step by step than all at once.

    Training decodes all at once. A decoder that sees later tokens there would learn to copy them,
    and would then translate nonsense.
    """
    model = trainer.translator.model
    batch = trainer.validation.batch(np.arange(len(trainer.validation)))
    fused = model.eval().encode(batch)
    all_at_once = model.decode(fused, batch.target)
    if not all_at_once.equal(model.decode(fused, batch.target)):
        return  # The model is random or has diverged, so a difference would show nothing.

    decoder = model.decoder(fused)
    state = decoder.start(fused.memories)
    prefix = per_image(shift_right(batch.target, model.specials), fused.log_prior)
    for tokens, expected in zip(prefix.unbind(1), all_at_once.unbind(1), strict=True):
        states, state = decoder.step(tokens, state)
        contract.check_states(model.backbone, "step", states, expected.shape)
        agrees = (states - expected).abs().max() <= STEP_TOLERANCE * expected.abs().max()
        if not agrees:
            _refuse_looking_ahead(model)


def _refuse_looking_ahead(model: Model) -> NoReturn:
    """Blame the fusion if it acts inside the decoder, and otherwise the backbone."""
    fusion_methods = hooks.enters_decoder(model.fusion)
    if fusion_methods:
        problem = "must treat each position by itself, but one state depends on the others"
        raise fault(model.fusion, fusion_methods[0], problem)
    problem = "must give the states that `decode` gives, and `decode` must see no later token"
    raise fault(model.backbone, "step", problem)
