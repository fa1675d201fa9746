"""AdamW over one flat float32 buffer that holds all of a network's trained weights.

With one buffer, clipping and updating take a few large operations, not several for each parameter.
The network's parameters become views of it. For mixed precision there is a second buffer, the
*working copy*, in bf16. The forward and backward passes read that copy, while the float32 weights
collect the small updates that bf16 would round away.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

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
ALIGNMENT = 8  # Matrix kernels are faster on a parameter that starts at a multiple of this.


class _RateGroup(NamedTuple):
    """A stretch of the flat buffers whose parameters all have one learning rate."""

    factor: float  # of the scheduled learning rate
    span: slice


def _rate_factors(network: nn.Module) -> dict[Tensor, float]:
    """Return the factor of the learning rate, for each parameter that has one of its own.

    Any module can ask for such factors with a method `rate_factors`, which returns them for some
    modules or parameters. It may be a user's code, so what it returns is checked.
    """
    factors: dict[Tensor, float] = {}
    known_parameters = set(network.parameters())
    for module in network.modules():
        if not hasattr(module, "rate_factors"):
            continue
        requested = module.rate_factors()  # type: ignore[operator]
        if not isinstance(requested, dict):
            raise unexpected(
                module, "rate_factors", "a dict such as {self.project: 0.1}", requested
            )

        for part, factor in requested.items():
            parameters = set(part.parameters()) if isinstance(part, nn.Module) else {part}
            if not parameters <= known_parameters:
                raise fault(module, "rate_factors", "must name modules or parameters of the model")
            if not (isinstance(factor, int | float) and 0 <= factor < math.inf):
                raise fault(module, "rate_factors", f"must give numbers from 0 up, not {factor!r}")
            for parameter in parameters:
                factors[parameter] = factor
    return factors


def _lay_out(network: nn.Module) -> tuple[list[nn.Parameter], list[_RateGroup]]:
    """Put the trained parameters in the order of the flat buffers, and group them by their rate."""
    factors = _rate_factors(network)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if not trained:
        raise InputError("Every parameter is frozen, so there is nothing to train.")

    def factor_of(parameter: Tensor) -> float:
        return factors.get(parameter, 1)

    def place_of(parameter: Tensor) -> tuple[bool, float]:
        """Sort parameters of odd sizes last, so that they do not misalign the others."""
        has_odd_size = parameter.numel() % ALIGNMENT != 0
        return has_odd_size, factor_of(parameter)

    ordered = sorted(trained, key=place_of)
    groups = []
    start = 0
    for factor, parameters in groupby(ordered, factor_of):
        end = start + sum(parameter.numel() for parameter in parameters)
        groups.append(_RateGroup(factor, slice(start, end)))
        start = end
    return ordered, groups


class Optimizer:
    """Trains one network, whose passes run in `dtype`.

    Within `working_precision`, call `accumulate` for each batch of an update, and then `step`.
    """

    def __init__(self, module: nn.Module, training: Training, dtype: torch.dtype) -> None:
        """Move the network's trained weights into one flat buffer, and start Adam's state at 0."""
        self._training = training
        self._parameters, self._groups = _lay_out(module)
        self._kept_in_float32 = kept_in_float32(module)
        self._untrained = UntrainedCopies(module, dtype)

        flat_parameters = [parameter.detach().flatten() for parameter in self._parameters]
        self._weights = torch.cat(flat_parameters)
        self._working = self._weights.to(dtype)  # In float32, this is the same tensor.
        self._gradient = torch.zeros_like(self._weights)
        self._parameter_gradients = self._parameter_views(self._gradient)

        # Checkpoints store Adam's state under these names.
        self.state = {
            "mean": torch.zeros_like(self._weights),
            "square": torch.zeros_like(self._weights),
            "step": self._weights.new_zeros((), dtype=torch.float32),
        }
        self._point_parameters_at(self._weights)

    def _parameter_views(self, buffer: Tensor) -> list[Tensor]:
        """Cut a flat buffer into one view for each parameter, in that parameter's shape."""
        sizes = [parameter.numel() for parameter in self._parameters]
        views = []
        for parameter, piece in zip(self._parameters, buffer.split(sizes), strict=True):
            views.append(piece.view(parameter.shape))
        return views

    def _point_parameters_at(self, buffer: Tensor) -> None:
        """Make the parameters views of `buffer`. Those that need float32 stay with the weights."""
        for parameter, view in zip(self._parameters, self._parameter_views(buffer), strict=True):
            if buffer is self._weights or parameter not in self._kept_in_float32:
                parameter.data = view

    @contextmanager
    def working_precision(self) -> Iterator[None]:
        """Switch the network to the working copy for training, and back to float32 afterwards."""
        self._working.copy_(self._weights)
        self._point_parameters_at(self._working)
        try:
            with self._untrained.in_use():
                yield
        finally:
            self._point_parameters_at(self._weights)

    def accumulate(self, loss: Tensor, keep_graph: bool = False) -> None:
        """Add the gradient of a loss that is summed over its batch.

        Pass `keep_graph` if another optimiser will differentiate the same loss.
        """
        if loss.is_cuda:
            self._accumulate_on_gpu(loss, keep_graph)
        else:
            self._accumulate_on_cpu(loss, keep_graph)

    def _accumulate_on_gpu(self, loss: Tensor, keep_graph: bool) -> None:
        """Add all the gradients in one operation, since on a GPU each launch costs time."""
        gradients = torch.autograd.grad(
            loss, self._parameters, retain_graph=keep_graph, materialize_grads=True
        )
        self._gradient += torch.cat([gradient.flatten() for gradient in gradients])

    def _accumulate_on_cpu(self, loss: Tensor, keep_graph: bool) -> None:
        """Let our layers add their gradients straight to the buffer, since copies cost time."""
        sinks = {}
        for parameter, total in zip(self._parameters, self._parameter_gradients, strict=True):
            # A hook must see its parameter's gradient, so that one has to go through autograd.
            if not may_have_hooks(parameter):
                sinks[id(parameter)] = total
        with adding_into(sinks):
            gradients = torch.autograd.grad(
                loss, self._parameters, retain_graph=keep_graph, allow_unused=True
            )

        # Autograd returns what the layers have not added themselves.
        for total, gradient in zip(self._parameter_gradients, gradients, strict=True):
            if gradient is not None:
                total += gradient

    def gradient(self) -> Tensor:
        """Return the flat gradient that has accumulated since the last step, for tests to check."""
        return self._gradient

    def step(self, rate: float, divisor: float) -> None:
        """Update the weights with the accumulated gradient over `divisor`, clipped, and clear it.

        On a GPU no value is read back, so this never waits for the GPU.

        `divisor` is what the losses were summed over, such as the number of tokens.
        """
        norm = self._gradient.dot(self._gradient).sqrt()
        # Dividing and then clipping is the same as dividing by the larger of these two numbers.
        clipping_divisor = (norm / self._training.clip_norm).clamp_min(divisor).float()
        self.state["step"] += 1
        for group in self._groups:
            self._update(group.span, float(rate * group.factor), clipping_divisor)

    def _update(self, span: slice, rate: float, divisor: Tensor) -> None:
        """Apply AdamW to a stretch of the buffers, clear its gradient, and renew its working copy.

        The gradient is first divided by `divisor`.
        """
        weights = self._weights[span]
        gradient = self._gradient[span]
        mean = self.state["mean"][span]
        square = self.state["square"][span]
        working = self._working[span]
        step = self.state["step"]
        settings = {  # in the order in which the C kernel takes them
            "lr": rate,
            "beta1": float(self._training.adam_beta1),
            "beta2": float(self._training.adam_beta2),
            "weight_decay": float(self._training.weight_decay),
            "eps": ADAM_EPSILON,
        }

        if kernels.serve(working) and weights.dtype == torch.float32:
            numbers = (float(step), float(divisor), *settings.values())
            buffers = (weights, gradient, mean, square, working)
            kernels.call("adamw", working.dtype, len(working), *numbers, *buffers)
        else:
            adamw_step(weights, gradient, mean, square, step, divisor, **settings)
            gradient.zero_()
            working.copy_(weights)
