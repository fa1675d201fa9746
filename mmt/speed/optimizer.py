"""AdamW over one flat float32 buffer, with a lower-precision copy for the passes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import torch
from torch import Tensor, nn

from mmt.config import Training
from mmt.errors import InputError
from mmt.plugins.blame import fault, unexpected
from mmt.speed import kernels
from mmt.speed.precision import UntrainedCopies, kept_in_float32
from mmt.speed.sinks import adding_into
from mmt.support.torch_private import adamw_step, may_have_hooks

ADAM_EPSILON = 1e-8


def _rate_factors(network: nn.Module) -> dict[Tensor, float]:
    """From each module that has a method `rate_factors`."""
    factors: dict[Tensor, float] = {}
    own = set(network.parameters())
    for module in network.modules():
        given: object = getattr(module, "rate_factors", dict)()
        if not isinstance(given, dict):
            raise unexpected(module, "rate_factors", "a dict such as {self.project: 0.1}", given)
        for part, factor in given.items():
            parameters = set(part.parameters()) if isinstance(part, nn.Module) else {part}
            if not parameters <= own:
                raise fault(module, "rate_factors", "must name modules or parameters of the model")
            if not (isinstance(factor, int | float) and 0 <= factor < math.inf):
                raise fault(module, "rate_factors", f"must give numbers from 0 up, not {factor!r}")
            factors |= dict.fromkeys(parameters, factor)
    return factors


class Optimizer:
    def __init__(self, module: nn.Module, training: Training, dtype: torch.dtype) -> None:
        self._training = training
        factors = _rate_factors(module)
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not trainable:
            raise InputError("Every parameter is frozen, so there is nothing to train.")
        # By rate, and with odd sizes last, so that the rest stay aligned for the matrix kernels.
        self._parameters = sorted(trainable, key=lambda p: (p.numel() % 8 != 0, factors.get(p, 1)))
        self._groups = [
            (factor, sum(parameter.numel() for parameter in group))
            for factor, group in groupby(self._parameters, lambda p: factors.get(p, 1))
        ]
        self._kept, self._untrained = kept_in_float32(module), UntrainedCopies(module, dtype)
        self._weights = torch.cat([parameter.detach().flatten() for parameter in self._parameters])
        self._working = self._weights.to(dtype)
        self._gradient = torch.zeros_like(self._weights)
        self._totals = dict(
            zip(map(id, self._parameters), self._pieces(self._gradient), strict=True)
        )
        self.state = {
            "mean": torch.zeros_like(self._weights),
            "square": torch.zeros_like(self._weights),
            "step": self._weights.new_zeros((), dtype=torch.float32),
        }
        self._point_at(self._weights)

    def _pieces(self, buffer: Tensor) -> list[Tensor]:
        pieces = buffer.split([parameter.numel() for parameter in self._parameters])
        return [piece.view(p.shape) for piece, p in zip(pieces, self._parameters, strict=True)]

    def _point_at(self, buffer: Tensor) -> None:
        for parameter, piece in zip(self._parameters, self._pieces(buffer), strict=True):
            if buffer is self._weights or parameter not in self._kept:
                parameter.data = piece

    @contextmanager
    def working_precision(self) -> Iterator[None]:
        """Inside, the module's parameters and buffers are the working copies."""
        self._point_at(self._working.copy_(self._weights))
        try:
            with self._untrained.in_use():
                yield
        finally:
            self._point_at(self._weights)

    def accumulate(self, loss: Tensor, keep_graph: bool = False) -> None:
        """Add the gradient of a loss that is summed over its batch."""
        differentiate = partial(torch.autograd.grad, loss, self._parameters, None, keep_graph)
        if loss.is_cuda:  # few launches
            gradients = differentiate(materialize_grads=True)
            self._gradient += torch.cat([gradient.flatten() for gradient in gradients])
            return
        # Few copies. A hook must see its parameter's gradient, so that one goes through autograd.
        unhooked = (
            id(parameter) for parameter in self._parameters if not may_have_hooks(parameter)
        )
        with adding_into({key: self._totals[key] for key in unhooked}):
            gradients = differentiate(allow_unused=True)
        for total, gradient in zip(self._totals.values(), gradients, strict=True):
            if gradient is not None:
                total += gradient

    def gradient(self) -> Tensor:
        return self._gradient

    def step(self, rate: float, divisor: float) -> None:
        """Update with the accumulated gradient over `divisor`, clipped. Never waits for a card."""
        training, state = self._training, self.state
        norm = self._gradient.dot(self._gradient).sqrt()
        scale = (norm / training.clip_norm).clamp_min(divisor).float()
        state["step"] += 1
        factors, sizes = zip(*self._groups, strict=True)
        buffers = self._weights, self._gradient, state["mean"], state["square"], self._working
        groups = zip(factors, *(buffer.split(list(sizes)) for buffer in buffers), strict=True)
        for factor, *parts, working in groups:
            settings = {
                "lr": float(rate * factor),
                "beta1": float(training.adam_beta1),
                "beta2": float(training.adam_beta2),
                "weight_decay": float(training.weight_decay),
                "eps": ADAM_EPSILON,
            }
            if kernels.serve(working) and self._weights.dtype == torch.float32:
                in_order = (settings[k] for k in ("lr", "beta1", "beta2", "weight_decay", "eps"))
                numbers = float(state["step"]), float(scale), *in_order
                kernels.call("adamw", working.dtype, len(working), *numbers, *parts, working)
            else:
                weights, gradient, mean, square = parts
                adamw_step(weights, gradient, mean, square, state["step"], scale, **settings)
                gradient.zero_()
                working.copy_(weights)
