"""Checks on what a fusion or a backbone returns, since either may be a user's own class.

A fusion brings the image into a backbone, which is the encoder-decoder. The model and the trainer
call these checks, because a mistake in either part would otherwise surface far away, or be
broadcast silently. Each check raises an error that names the file, the class and the method. They
read shapes and never values, so they do not wait for a GPU.

In each check, `returned` is what `method` of the object `owner` gave back. A *memory* is a sequence
of states with its mask, for the decoder to attend over. *Figures* are numbers to log.
"""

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

FIGURE_NAME = re.compile(r"[\w][\w .-]*")  # MLflow accepts such a name, and it is not a path


def check_states(owner: object, method: str, returned: Any, shape: tuple[int, ...]) -> None:
    """Refuse anything but a tensor of floats of this shape."""
    is_float_tensor = isinstance(returned, Tensor) and returned.is_floating_point()
    if not (is_float_tensor and returned.shape == shape):
        raise unexpected(owner, method, f"a tensor of floats of shape {tuple(shape)}", returned)


def check_memory(owner: object, method: str, returned: Any, rows: int, width: int) -> None:
    """Refuse anything but a `Memory` of (rows, length, width) states and a mask that fits them."""
    if not isinstance(returned, Memory):
        raise unexpected(owner, method, "Memory(states, mask)", returned)

    states, mask = returned
    has_three_axes = isinstance(states, Tensor) and states.ndim == 3
    if not (has_three_axes and states.size(0) == rows and states.size(2) == width):
        expected = f"states of shape ({rows}, length, {width}): sentences, positions, width"
        raise unexpected(owner, method, expected, states)

    shape = tuple(states.shape[:2])
    if not (isinstance(mask, Tensor) and mask.shape == shape and mask.dtype == torch.bool):
        expected = f"a bool mask of shape {shape}, with a value for each position of its states"
        raise unexpected(owner, method, expected, mask)


def check_fused(fusion: Fusion, returned: Any, sentences: int, width: int) -> None:
    """Refuse a result of the fusion's `forward` that the decoder could not attend over."""
    if not isinstance(returned, Fused):
        raise unexpected(fusion, "forward", "Fused([Memory(states, mask)])", returned)

    memories = returned.memories
    # A lone Memory is a tuple too.
    is_list = isinstance(memories, list | tuple) and not isinstance(memories, Memory)
    if not is_list or not memories:
        raise unexpected(fusion, "forward", "a list of memories, as Fused([text])", memories)

    # A mixture over K images has a prior over them, and K rows of memory for each sentence.
    rows = sentences
    prior = returned.log_prior
    if prior is not None:
        if getattr(prior, "ndim", 0) != 2 or len(prior) != sentences:
            raise unexpected(fusion, "forward", f"a log_prior of shape ({sentences}, K)", prior)
        rows = prior.numel()
    for memory in memories:
        check_memory(fusion, "forward", memory, rows, width)


def check_losses(fusion: Fusion, fused: Fused) -> None:
    """Refuse a fusion's own losses, unless each is one number and has a usable weight."""
    _check_loss_names(fusion, "extra_loss_weights", fusion.extra_loss_weights)
    _check_loss_names(fusion, "forward", fused.losses)
    for name, loss in fused.losses.items():
        _check_named_loss(fusion, name, loss)
    if fused.auxiliary is not None:
        _check_auxiliary_loss(fusion, fused.auxiliary)


def _check_loss_names(fusion: Fusion, member: str, by_name: Any) -> None:
    """Refuse anything but a dict whose keys are single words, since they become names in logs."""
    if not isinstance(by_name, Mapping) or not all(str(name).isidentifier() for name in by_name):
        raise fault(fusion, member, "must give its losses in a dict, each under one plain word")


def _check_named_loss(fusion: Fusion, name: str, loss: Any) -> None:
    """Refuse one of `Fused.losses` that is not a scalar, or has no finite weight."""
    if name not in fusion.extra_loss_weights:
        problem = f"returns the loss '{name}', which has no weight in `extra_loss_weights`"
        raise fault(fusion, "forward", problem)
    weight = fusion.extra_loss_weights[name]
    if not (isinstance(weight, Real) and math.isfinite(weight)):
        raise fault(fusion, "extra_loss_weights", f"must give '{name}' a plain, finite number")
    if not (isinstance(loss, Tensor) and loss.ndim == 0):
        raise unexpected(fusion, "forward", f"the loss '{name}' as a tensor of shape ()", loss)


def _check_auxiliary_loss(fusion: Fusion, loss: Any) -> None:
    """Refuse a `Fused.auxiliary` that is not one number, or a share of it outside 0 to 1."""
    share = fusion.auxiliary_share
    if not 0 <= share <= 1:
        problem = f"must be from 0 to 1, not {share}: the translation loss gets the rest"
        raise fault(fusion, "auxiliary_share", problem)
    if torch.as_tensor(loss).numel() != 1:
        raise unexpected(fusion, "forward", "`auxiliary` as a tensor of shape ()", loss)


def checked_figures(owner: object, method: str, returned: Any, taken: set[str]) -> dict[str, Any]:
    """Return the figures that a component wants logged, as plain numbers that JSON can hold.

    A name is refused if MLflow cannot take it, or if it is `taken` by a figure of ours.
    """
    if not isinstance(returned, Mapping):
        raise unexpected(owner, method, "a dict of names and numbers", returned)

    figures = {}
    for name, value in returned.items():
        if not isinstance(value, Real):
            raise unexpected(owner, method, f"'{name}' as a plain number (use float())", value)
        if name in taken or not FIGURE_NAME.fullmatch(str(name).replace("/", "_")):
            problem = f"must give '{name}' another name, of letters, digits and _, and not ours"
            raise fault(owner, method, problem)
        figures[name] = value if isinstance(value, int) else float(value)
    return figures
