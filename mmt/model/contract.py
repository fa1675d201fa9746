"""Checks on what a fusion or a backbone returns. They read shapes only, so they cost no wait."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from mmt.backbones.base import Memory
from mmt.fusions.base import Fused, Fusion
from mmt.plugins.blame import fault, unexpected

FIGURE_NAME = re.compile(r"[\w][\w .-]*")  # what MLflow takes, and what is no path


def check_states(owner: Any, method: str, given: Any, shape: tuple[int, ...]) -> None:
    if not (isinstance(given, Tensor) and given.shape == shape and given.is_floating_point()):
        raise unexpected(owner, method, f"a tensor of floats of shape {tuple(shape)}", given)


def check_memory(owner: Any, method: str, given: Any, rows: int, width: int) -> None:
    if not isinstance(given, Memory):
        raise unexpected(owner, method, "Memory(states, mask)", given)
    states, mask = given
    if not (isinstance(states, Tensor) and states.ndim == 3 and states.shape[::2] == (rows, width)):
        expected = f"states of shape ({rows}, length, {width}): sentences, positions, width"
        raise unexpected(owner, method, expected, states)
    shape = tuple(states.shape[:2])
    if not (isinstance(mask, Tensor) and mask.shape == shape and mask.dtype == torch.bool):
        expected = f"a bool mask of shape {shape}, with a value for each position of its states"
        raise unexpected(owner, method, expected, mask)


def check_fused(fusion: Fusion, given: Any, sentences: int, width: int) -> None:
    if not isinstance(given, Fused):
        raise unexpected(fusion, "forward", "Fused([Memory(states, mask)])", given)
    memories, prior = given.memories, given.log_prior
    if isinstance(memories, Memory) or not isinstance(memories, list | tuple) or not memories:
        raise unexpected(fusion, "forward", "a list of memories, as Fused([text])", memories)
    if prior is not None and (getattr(prior, "ndim", 0) != 2 or len(prior) != sentences):
        raise unexpected(fusion, "forward", f"a log_prior of shape ({sentences}, K)", prior)
    for memory in memories:
        rows = sentences if prior is None else prior.numel()
        check_memory(fusion, "forward", memory, rows, width)


def check_losses(fusion: Fusion, fused: Fused) -> None:
    weights = fusion.extra_loss_weights
    for member, named in {"extra_loss_weights": weights, "forward": fused.losses}.items():
        if not isinstance(named, Mapping) or not all(str(name).isidentifier() for name in named):
            raise fault(fusion, member, "must give its losses in a dict, each under one plain word")
    for name, value in fused.losses.items():
        if name not in weights:
            problem = f"returns the loss '{name}', which has no weight in `extra_loss_weights`"
            raise fault(fusion, "forward", problem)
        if not (isinstance(weights[name], Real) and math.isfinite(weights[name])):
            raise fault(fusion, "extra_loss_weights", f"must give '{name}' a plain, finite number")
        if not (isinstance(value, Tensor) and value.ndim == 0):
            raise unexpected(fusion, "forward", f"the loss '{name}' as a tensor of shape ()", value)
    if fused.auxiliary is None:
        return
    if not 0 <= fusion.auxiliary_share <= 1:
        problem = f"must be from 0 to 1, not {fusion.auxiliary_share}: the translation loss gets"
        raise fault(fusion, "auxiliary_share", f"{problem} the rest")
    if torch.as_tensor(fused.auxiliary).numel() != 1:
        raise unexpected(fusion, "forward", "`auxiliary` as a tensor of shape ()", fused.auxiliary)


def checked_figures(owner: Any, method: str, given: Any, taken: set[str]) -> dict[str, Any]:
    """As plain numbers, under names that displace none of those `taken`."""
    if not isinstance(given, Mapping):
        raise unexpected(owner, method, "a dict of names and numbers", given)
    for name, value in given.items():
        if not isinstance(value, Real):
            raise unexpected(owner, method, f"'{name}' as a plain number (use float())", value)
        if name in taken or not FIGURE_NAME.fullmatch(str(name).replace("/", "_")):
            problem = f"must give '{name}' another name, of letters, digits and _, and not ours"
            raise fault(owner, method, problem)
    return {k: value if isinstance(value, int) else float(value) for k, value in given.items()}
