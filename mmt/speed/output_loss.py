"""The output layer and its cross-entropy, in chunks that never hold tokens x vocabulary.

With p the softmax, the gradient at the logits is p - (1 - e) * one_hot - e / V. The last term is
the same for every word, so it is applied to the small matrices and the logits are read once.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmt.speed import kernels
from mmt.speed.matmul import add_product, add_rows, multiply, total_type
from mmt.speed.sinks import sink_of

CPU_CHUNK_TOKENS = 512
CUDA_CHUNK_LOGITS = 2**28
ALIGNMENT = 8


class OutputLayer(NamedTuple):
    weight: Tensor  # (V, D)
    bias: Tensor | None


class Losses(NamedTuple):
    """Per token, in nats."""

    smoothed: Tensor
    nll: Tensor


def token_losses(states: Tensor, layer: OutputLayer, targets: Tensor, smoothing: float) -> Losses:
    """For (N, D) states. `smoothed` has a gradient, at the price of a second sweep."""
    return Losses(*_TokenLosses.apply(states, *layer, targets, smoothing))


def weighted_loss(
    states: Tensor, layer: OutputLayer, targets: Tensor, smoothing: float, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the smoothed losses, and each token's NLL, in one sweep."""
    return _WeightedLoss.apply(states, *layer, targets, smoothing, weights)


def _sweep(
    states: Tensor,
    layer: OutputLayer,
    targets: Tensor,
    smoothing: float,
    weights: Tensor | None = None,
    is_frozen: bool = False,
) -> tuple[Losses, list[Tensor | None]]:
    """The losses and, given weights, their gradients for the states, the matrix and the bias."""
    matrix, bias = layer
    words, wide = len(matrix), torch.promote_types(states.dtype, torch.float32)
    most = CUDA_CHUNK_LOGITS // words if states.is_cuda else CPU_CHUNK_TOKENS
    rows = math.ceil(len(states) / math.ceil(len(states) / most))  # a short last one is slow
    aligned = _aligned(layer)
    room = states.new_empty(rows, len(aligned.weight))  # or the heap frays
    target_logits, surprises, state_gradients = [], [], []
    if weights is not None:
        weights = weights.to(wide)
        scaled = states * weights[:, None]
        even = (scaled.sum(0) * (-smoothing / words)).to(total_type(states))
        matrix_gradient = None if is_frozen else even.expand_as(aligned.weight).contiguous()
        scaled = scaled.to(states.dtype)
        even_bias = weights.sum() * (-smoothing / words)
        bias_gradient = None if bias is None else even_bias.repeat(room.size(1))

    for start in range(0, len(states), rows):
        chunk = slice(start, start + rows)
        index = targets[chunk, None]
        errors, target_logit, surprise = _softmax(states[chunk], aligned, index, room[: len(index)])
        target_logits.append(target_logit)
        surprises.append(surprise)
        if weights is not None:
            # On a CPU, `scatter_` would copy all of a bf16 chunk to float32 and back.
            each_row = torch.arange(len(index), device=index.device)[:, None]
            errors[each_row, index] = ((-surprise).expm1() + smoothing).to(errors.dtype)
            state_gradients.append(multiply(errors, aligned.weight))
            if matrix_gradient is not None:
                add_product(matrix_gradient, errors.T, scaled[chunk])
            if bias_gradient is not None:
                add_rows(bias_gradient, errors, weights[chunk].contiguous())

    nll = _joined(surprises)[:, 0]
    smoothed = nll.clone()
    mean_row = add_rows(nll.new_zeros(matrix.size(1)), matrix) / words if smoothing else None
    if mean_row is not None:
        above_mean = _joined(target_logits)[:, 0] - states.to(wide) @ mean_row
        above_mean = above_mean if bias is None else above_mean - bias.mean(dtype=wide)
        smoothed.add_(above_mean, alpha=smoothing)
    if weights is None:
        return Losses(smoothed, nll), []
    state_gradient = _joined(state_gradients)
    if mean_row is not None:
        state_gradient = state_gradient.sub(mean_row, alpha=smoothing)
    of_layer = (None if part is None else part[:words] for part in (matrix_gradient, bias_gradient))
    return Losses(smoothed, nll), [state_gradient * weights[:, None], *of_layer]


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _aligned(layer: OutputLayer) -> OutputLayer:
    """With words added that have no probability, since torch's bf16 is slow at odd sizes."""
    matrix, bias = layer
    extra = -len(matrix) % ALIGNMENT
    if matrix.dtype != torch.bfloat16 or not extra or kernels.can_multiply(matrix):
        return layer
    bias = matrix.new_zeros(len(matrix)) if bias is None else bias
    return OutputLayer(F.pad(matrix, (0, 0, 0, extra)), F.pad(bias, (0, extra), value=-torch.inf))


def _softmax(
    states: Tensor, layer: OutputLayer, index: Tensor, room: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The other words' probabilities, then the logit and the NLL of each row's word in `index`."""
    logits = multiply(states, layer.weight.T, out=room)
    wide = torch.promote_types(states.dtype, torch.float32)
    if kernels.serve(states):
        chosen, normalizers = logits.gather(1, index).to(wide), torch.empty(index.shape)
        chosen = chosen if layer.bias is None else chosen + layer.bias[index]
        kernels.call("softmax", logits.dtype, *logits.shape, logits, layer.bias, normalizers)
        return logits, chosen, normalizers - chosen
    if layer.bias is not None:
        logits += layer.bias
    chosen = logits.gather(1, index)
    probabilities = torch.softmax(logits, 1, out=logits)
    # In bf16 a probability near 1 has lost the digits that matter. The sum of the others has them.
    own = probabilities.gather(1, index).to(wide).clamp_min(1e-37)
    others = probabilities.scatter_(1, index, 0).sum(1, keepdim=True, dtype=wide)
    return probabilities, chosen, (others / own).log1p()


class _WeightedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        layer, is_frozen = OutputLayer(matrix, bias), not ctx.needs_input_grad[1]
        losses, gradients = _sweep(states, layer, targets, smoothing, weights, is_frozen)
        ctx.save_for_backward(*gradients)
        ctx.matrix = id(matrix)
        ctx.mark_non_differentiable(losses.nll)
        return (losses.smoothed * weights).sum(), losses.nll

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states, matrix, bias = ctx.saved_tensors
        if matrix is not None and (sink := sink_of(ctx.matrix)) is not None:
            sink.add_(matrix, alpha=float(upstream))
            matrix = None
        scaled = (None if saved is None else saved * upstream for saved in (states, matrix, bias))
        return *scaled, None, None, None


class _TokenLosses(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        losses = _sweep(states, OutputLayer(matrix, bias), targets, smoothing)[0]
        ctx.save_for_backward(states, matrix, bias, targets)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(losses.nll)
        return losses.smoothed, losses.nll

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states, matrix, bias, targets = ctx.saved_tensors
        layer, is_frozen = OutputLayer(matrix, bias), not ctx.needs_input_grad[1]
        gradients = _sweep(states, layer, targets, ctx.smoothing, upstream, is_frozen)[1]
        return *gradients, None, None


class RealTokens:
    def __init__(self, mask: Tensor) -> None:
        self._mask = mask  # (B, T)
        # On a GPU all are kept: finding the real ones would stall it.
        self._rows = None if mask.is_cuda else mask.flatten().nonzero()[:, 0]

    def take(self, values: Tensor) -> Tensor:
        """(B, T, ...) to (N, ...)."""
        values = values.flatten(0, 1)
        return values if self._rows is None else values.index_select(0, self._rows)

    def put(self, values: Tensor) -> Tensor:
        """(N,) to (B, T), with zeros outside the mask."""
        if self._rows is not None:
            values = values.new_zeros(self._mask.numel()).index_copy(0, self._rows, values)
        return values.view_as(self._mask) * self._mask
