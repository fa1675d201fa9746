"""The output layer and its label-smoothed cross-entropy, computed together in chunks of tokens.

The logits of a whole batch, tokens by vocabulary, would be the largest tensor of a training step.
Here they exist for only one chunk at a time. So the gradients are computed by hand, in the same
*sweep* over the chunks as the losses.

With softmax p, smoothing e and a vocabulary of V words, a token's gradient at its logits is

    p - (1 - e) * one_hot(target) - e / V.

The first two terms are called the *errors*. The last, *uniform* term is the same for every word.
It is therefore applied to the small matrices, and the logits need to be read only once.

In shapes, N is the number of tokens, D the width of a state, B the number of sentences and T their
length.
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
ALIGNMENT = 8  # torch's bf16 products are slow unless their sizes are multiples of this
LEAST_PROBABILITY = 1e-37  # near the least that float32 holds; it keeps an NLL finite


class OutputLayer(NamedTuple):
    """The weights that turn a decoder's state into a logit for each word."""

    weight: Tensor  # (V, D)
    bias: Tensor | None  # (V,)


class Losses(NamedTuple):
    """Each token's loss in nats: with label smoothing, and as plain negative log-likelihood."""

    smoothed: Tensor
    nll: Tensor


class _Gradients(NamedTuple):
    """The gradients of a weighted sum of the smoothed losses."""

    states: Tensor  # (N, D)
    matrix: Tensor | None  # (V, D), or None if the matrix is frozen
    bias: Tensor | None  # (V,), or None if the layer has no bias


def token_losses(states: Tensor, layer: OutputLayer, targets: Tensor, smoothing: float) -> Losses:
    """Return the (N,) losses of predicting the `targets` from the (N, D) states.

    `smoothed` has a gradient, which costs a second sweep. If only the gradient of a weighted sum is
    needed, `weighted_loss` is faster.
    """
    smoothed, nll = _TokenLosses.apply(states, layer.weight, layer.bias, targets, smoothing)
    return Losses(smoothed, nll)


def weighted_loss(
    states: Tensor, layer: OutputLayer, targets: Tensor, smoothing: float, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the sum of the smoothed losses times their (N,) `weights`, and each token's NLL.

    The weights are known beforehand, so one sweep gives both the sum and its gradient.
    """
    return _WeightedLoss.apply(states, layer.weight, layer.bias, targets, smoothing, weights)


def _sweep(
    states: Tensor,
    layer: OutputLayer,
    targets: Tensor,
    smoothing: float,
    weights: Tensor | None = None,
    is_frozen: bool = False,
) -> tuple[Losses, _Gradients | None]:
    """Compute the losses chunk by chunk and, given the tokens' `weights`, the gradients too.

    If the matrix `is_frozen`, its gradient is left out.
    """
    vocabulary, width = layer.weight.shape
    chunk_tokens = _chunk_tokens(states, vocabulary)
    aligned = _aligned(layer)
    # Reused for every chunk, since a new one each time fragments the heap.
    logits_buffer = states.new_empty(chunk_tokens, len(aligned.weight))
    sums = None
    if weights is not None:
        sums = _GradientSums(states, layer, aligned, smoothing, weights, is_frozen)

    target_logit_chunks = []
    nll_chunks = []
    for start in range(0, len(states), chunk_tokens):
        chunk = slice(start, start + chunk_tokens)
        chunk_targets = targets[chunk, None]
        softmax = _softmax(
            states[chunk], aligned, chunk_targets, logits_buffer[: len(chunk_targets)]
        )
        target_logit_chunks.append(softmax.target_logits)
        nll_chunks.append(softmax.nll)
        if sums is not None:
            sums.add_chunk(chunk, chunk_targets, softmax)

    nll = _joined(nll_chunks)[:, 0]
    smoothed = nll.clone()
    mean_row = None
    if smoothing:
        # Smoothing adds e * (the target's logit - the mean logit) to the NLL. The mean logit is
        # that of the matrix's mean row, so it needs none of the chunks' logits.
        mean_row = add_rows(nll.new_zeros(width), layer.weight) / vocabulary
        wide_dtype = _at_least_float32(states)
        target_logits = _joined(target_logit_chunks)[:, 0]
        above_mean = target_logits - states.to(wide_dtype) @ mean_row
        if layer.bias is not None:
            above_mean = above_mean - layer.bias.mean(dtype=wide_dtype)
        smoothed.add_(above_mean, alpha=smoothing)

    gradients = None if sums is None else sums.finished(mean_row)
    return Losses(smoothed, nll), gradients


def _chunk_tokens(states: Tensor, vocabulary: int) -> int:
    """Return the number of tokens in a chunk.

    The chunks are made about equal in size, since a short last one is slow.
    """
    most_tokens = CUDA_CHUNK_LOGITS // vocabulary if states.is_cuda else CPU_CHUNK_TOKENS
    chunk_count = math.ceil(len(states) / most_tokens)
    return math.ceil(len(states) / chunk_count)


def _at_least_float32(like: Tensor) -> torch.dtype:
    """Return the type for sums that bf16 would round: float32, or float64 if `like` is that."""
    return torch.promote_types(like.dtype, torch.float32)


def _joined(chunks: list[Tensor]) -> Tensor:
    """Concatenate the chunks' results, with no copy if there is only one."""
    return torch.cat(chunks) if len(chunks) > 1 else chunks[0]


def _aligned(layer: OutputLayer) -> OutputLayer:
    """Pad the vocabulary to a multiple of ALIGNMENT, if torch is to multiply by it in bf16.

    The added words get a bias of minus infinity, so that they have no probability.
    """
    matrix, bias = layer
    added_words = -len(matrix) % ALIGNMENT
    if matrix.dtype != torch.bfloat16 or not added_words or kernels.can_multiply(matrix):
        return layer

    if bias is None:
        bias = matrix.new_zeros(len(matrix))
    padded_matrix = F.pad(matrix, (0, 0, 0, added_words))
    padded_bias = F.pad(bias, (0, added_words), value=-torch.inf)
    return OutputLayer(padded_matrix, padded_bias)


class _Softmax(NamedTuple):
    """The output distribution for one chunk of tokens."""

    probabilities: Tensor  # (chunk, V); the entry of each token's target may hold anything
    target_logits: Tensor  # (chunk, 1)
    nll: Tensor  # (chunk, 1)


def _softmax(states: Tensor, layer: OutputLayer, targets: Tensor, buffer: Tensor) -> _Softmax:
    """Compute one chunk's probabilities in `buffer`, and the NLL of its (chunk, 1) targets."""
    logits = multiply(states, layer.weight.T, out=buffer)
    wide_dtype = _at_least_float32(states)

    if kernels.serve(states):
        target_logits = logits.gather(1, targets).to(wide_dtype)
        log_sums = torch.empty(targets.shape)
        if layer.bias is not None:
            target_logits = target_logits + layer.bias[targets]
        # The kernel adds the bias, and turns the logits into probabilities in place.
        kernels.call("softmax", logits.dtype, *logits.shape, logits, layer.bias, log_sums)
        return _Softmax(logits, target_logits, log_sums - target_logits)

    if layer.bias is not None:
        logits += layer.bias
    target_logits = logits.gather(1, targets)
    probabilities = torch.softmax(logits, 1, out=logits)
    # In bf16, a probability near 1 has lost the digits that decide its logarithm. The sum of the
    # other words' probabilities still has them, so the NLL is taken as log(1 + others / target).
    of_target = probabilities.gather(1, targets).to(wide_dtype).clamp_min(LEAST_PROBABILITY)
    probabilities.scatter_(1, targets, 0)
    of_others = probabilities.sum(1, keepdim=True, dtype=wide_dtype)
    return _Softmax(probabilities, target_logits, (of_others / of_target).log1p())


class _GradientSums:
    """Adds up the gradients of the weighted losses, over the chunks of one sweep."""

    def __init__(
        self,
        states: Tensor,
        layer: OutputLayer,
        aligned: OutputLayer,
        smoothing: float,
        weights: Tensor,
        is_frozen: bool,
    ) -> None:
        """Start the matrix's and the bias's gradients from the uniform term of the smoothing."""
        self._vocabulary = len(layer.weight)
        self._matrix = aligned.weight
        self._smoothing = smoothing
        self._weights = weights.to(_at_least_float32(states))
        self._state_gradients: list[Tensor] = []
        uniform_term = -smoothing / self._vocabulary

        weighted_states = states * self._weights[:, None]
        uniform_row = (weighted_states.sum(0) * uniform_term).to(total_type(states))
        self._matrix_gradient = None
        if not is_frozen:
            self._matrix_gradient = uniform_row.expand_as(self._matrix).contiguous()
        self._weighted_states = weighted_states.to(states.dtype)

        uniform_bias = self._weights.sum() * uniform_term
        self._bias_gradient = None
        if layer.bias is not None:
            self._bias_gradient = uniform_bias.repeat(len(self._matrix))

    def add_chunk(self, chunk: slice, targets: Tensor, softmax: _Softmax) -> None:
        """Turn one chunk's probabilities into its errors, in place, and add their gradients."""
        errors = softmax.probabilities
        rows = torch.arange(len(targets), device=targets.device)[:, None]
        # A target's error is p - 1 + e. Taken from the NLL, p - 1 is precise even for p near 1.
        target_errors = (-softmax.nll).expm1() + self._smoothing
        # On a CPU, `scatter_` would copy all of a bf16 chunk to float32 and back.
        errors[rows, targets] = target_errors.to(errors.dtype)

        self._state_gradients.append(multiply(errors, self._matrix))
        if self._matrix_gradient is not None:
            add_product(self._matrix_gradient, errors.T, self._weighted_states[chunk])
        if self._bias_gradient is not None:
            add_rows(self._bias_gradient, errors, self._weights[chunk].contiguous())

    def finished(self, mean_row: Tensor | None) -> _Gradients:
        """Return the gradients after the last chunk. With smoothing, pass the matrix's mean row."""
        state_gradient = _joined(self._state_gradients)
        if mean_row is not None:  # the uniform term
            state_gradient = state_gradient.sub(mean_row, alpha=self._smoothing)
        return _Gradients(
            states=state_gradient * self._weights[:, None],
            matrix=self._without_added_words(self._matrix_gradient),
            bias=self._without_added_words(self._bias_gradient),
        )

    def _without_added_words(self, gradient: Tensor | None) -> Tensor | None:
        """Cut off the rows of the words with which `_aligned` has padded the vocabulary."""
        return None if gradient is None else gradient[: self._vocabulary]


class _WeightedLoss(torch.autograd.Function):
    """Connects `weighted_loss` to autograd. Its forward pass already computes the gradients."""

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
        """Return the weighted sum and each token's NLL, and save the gradients of the sum."""
        layer = OutputLayer(matrix, bias)
        is_frozen = not ctx.needs_input_grad[1]
        losses, gradients = _sweep(states, layer, targets, smoothing, weights, is_frozen)
        assert gradients is not None

        ctx.save_for_backward(*gradients)
        ctx.matrix_id = id(matrix)
        ctx.mark_non_differentiable(losses.nll)
        return (losses.smoothed * weights).sum(), losses.nll

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        """Scale the saved gradients by the scalar `upstream`, and return them."""
        states_gradient, matrix_gradient, bias_gradient = ctx.saved_tensors
        # The matrix's gradient is large, so it goes straight into the optimiser's buffer if it can.
        sink = sink_of(ctx.matrix_id)
        if matrix_gradient is not None and sink is not None:
            sink.add_(matrix_gradient, alpha=float(upstream))
            matrix_gradient = None

        states_gradient = states_gradient * upstream
        if matrix_gradient is not None:
            matrix_gradient = matrix_gradient * upstream
        if bias_gradient is not None:
            bias_gradient = bias_gradient * upstream
        return states_gradient, matrix_gradient, bias_gradient, None, None, None


class _TokenLosses(torch.autograd.Function):
    """Connects `token_losses` to autograd. Its backward pass sweeps the chunks a second time."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        """Return each token's smoothed loss and NLL."""
        losses, _ = _sweep(states, OutputLayer(matrix, bias), targets, smoothing)
        ctx.save_for_backward(states, matrix, bias, targets)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(losses.nll)
        return losses.smoothed, losses.nll

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients, from a sweep in which `upstream` gives each token's weight."""
        states, matrix, bias, targets = ctx.saved_tensors
        layer = OutputLayer(matrix, bias)
        is_frozen = not ctx.needs_input_grad[1]
        _losses, gradients = _sweep(states, layer, targets, ctx.smoothing, upstream, is_frozen)
        assert gradients is not None
        return gradients.states, gradients.matrix, gradients.bias, None, None


class RealTokens:
    """Takes the real tokens out of a padded batch and puts them back, so padding costs no logits.

    On a GPU the padding is taken too, since finding the real tokens would make Python wait.
    """

    def __init__(self, mask: Tensor) -> None:
        self._mask = mask  # (B, T), true at real tokens
        self._rows = None
        if not mask.is_cuda:
            self._rows = mask.flatten().nonzero()[:, 0]

    def take(self, values: Tensor) -> Tensor:
        """Turn (B, T, ...) values into the (N, ...) values of the tokens that are taken."""
        values = values.flatten(0, 1)
        if self._rows is None:
            return values
        return values.index_select(0, self._rows)

    def put(self, values: Tensor) -> Tensor:
        """Turn (N,) values back into (B, T), with zeros outside the mask."""
        if self._rows is not None:
            zeros = values.new_zeros(self._mask.numel())
            values = zeros.index_copy(0, self._rows, values)
        return values.view_as(self._mask) * self._mask
