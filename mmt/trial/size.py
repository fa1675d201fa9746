"""How large a trial's networks are, found without building them."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mmt.config import Config
from mmt.errors import InputError
from mmt.model.network import Model, Sizes, trained_parameters
from mmt.objectives import objective_of

BYTES_A_PARAMETER = 16  # the weight, its gradient and Adam's two moments


class _Undrawn(TorchFunctionMode):
    """Drawing normal values that do not exist costs torch two seconds of imports."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") == "normal_":
            return arguments[0] if arguments else keywords["tensor"]
        return function(*arguments, **keywords or {})


def count_parameters(config: Config, sizes: Sizes) -> int:
    """The trained ones, of the model and of its objective's own networks."""

    def count() -> int:
        model = Model(config, sizes)
        return sum(map(trained_parameters, [model, *objective_of(config).helpers(model).values()]))

    with torch.random.fork_rng([]):
        try:
            with torch.device("meta"), _Undrawn():
                return count()
        except Exception as error:
            if "overflow" in str(error).lower():
                raise InputError("The model is too large for torch to describe.") from None
        return count()  # a plug-in may need real values, such as pretrained weights, to start


def too_large(parameters: int) -> str | None:
    """Why this machine cannot train a model."""
    needed = parameters * BYTES_A_PARAMETER
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed <= memory:
        return None
    return (
        f"The model has {parameters:,} parameters, which need {needed / 1e9:,.0f} GB to train. "
        f"This machine has {memory / 1e9:,.0f} GB."
    )
