"""The output layer and its cross-entropy, in chunks that never hold tokens x vocabulary.

With p the softmax, the gradient at the logits is p - (1 - e) * one_hot - e / V. The last term is
the same for every word, so it is applied to the small matrices and the logits are read once.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmt.speed import kernels

CPU_CHUNK_TOKENS = 512
CUDA_CHUNK_LOGITS = 2**28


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
) -> tuple[Losses, list[Tensor | None]]:
    """The losses and, given weights, their gradients for the states, the matrix and the bias."""
    matrix, bias = layer
    words = len(matrix)
    wide = torch.promote_types(states.dtype, torch.float32)
    rows = CUDA_CHUNK_LOGITS // words if states.is_cuda else CPU_CHUNK_TOKENS
    mean_row = matrix.mean(0, dtype=wide) if smoothing else torch.zeros_like(matrix[0], dtype=wide)
    target_logits, surprises, state_gradients = [], [], []
    if weights is not None:
        weights = weights.to(wide)
        scaled = states * weights[:, None]
        matrix_gradient = (scaled.sum(0) * (-smoothing / words)).to(states.dtype).repeat(words, 1)
        bias_gradient = (weights.sum() * (-smoothing / words)).repeat(words)
        scaled = scaled.to(states.dtype)

    room = states.new_empty(min(rows, len(states)), words)  # one for all chunks, or the heap frays
    for start in range(0, len(states), rows):
        chunk = slice(start, start + rows)
        index = targets[chunk, None]
        errors, target_logit, surprise = _softmax(states[chunk], layer, index, room[: len(index)])
        target_logits.append(target_logit)
        surprises.append(surprise)
        if weights is not None:
            tokens = torch.arange(len(index), device=index.device)[:, None]
            errors[tokens, index] = ((-surprise).exp() - (1 - smoothing)).to(errors.dtype)
            state_gradients.append(errors @ matrix)
            matrix_gradient.addmm_(errors.T, scaled[chunk])
            if bias is not None:
                bias_gradient += (weights[None, chunk].to(errors.dtype) @ errors)[0]

    nll = torch.cat(surprises)[:, 0]
    mean_logits = states.to(wide) @ mean_row + (0 if bias is None else bias.mean(dtype=wide))
    losses = Losses(nll + smoothing * (torch.cat(target_logits)[:, 0] - mean_logits), nll)
    if weights is None:
        return losses, []
    state_gradient = (torch.cat(state_gradients) - smoothing * mean_row) * weights[:, None]
    return losses, [state_gradient, matrix_gradient, None if bias is None else bias_gradient]


def _softmax(
    states: Tensor, layer: OutputLayer, index: Tensor, room: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Every word's probability, then the logit and the NLL of each row's word in `index`."""
    logits = torch.mm(states, layer.weight.T, out=room)
    wide = torch.promote_types(states.dtype, torch.float32)
    if kernels.serve(states):
        bias = torch.zeros_like(logits[0]) if layer.bias is None else layer.bias
        chosen, normalizers = (
            logits.gather(1, index).to(wide) + bias[index],
            torch.empty(index.shape),
        )
        kernels.call("softmax", logits.dtype, *logits.shape, logits, bias, normalizers)
        return logits, chosen, normalizers - chosen
    if layer.bias is not None:
        logits += layer.bias
    chosen = logits.gather(1, index)
    probabilities = torch.softmax(logits, 1, out=logits)
    return probabilities, chosen, -probabilities.gather(1, index).to(wide).clamp_min(1e-37).log()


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
        losses, gradients = _sweep(states, OutputLayer(matrix, bias), targets, smoothing, weights)
        ctx.save_for_backward(*gradients)
        ctx.mark_non_differentiable(losses.nll)
        return (losses.smoothed * weights).sum(), losses.nll

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if saved is None else saved * upstream for saved in ctx.saved_tensors)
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
        gradients = _sweep(states, OutputLayer(matrix, bias), targets, ctx.smoothing, upstream)[1]
        return *gradients, None, None
