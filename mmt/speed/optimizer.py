"""AdamW over one flat float32 buffer, with a lower-precision copy for the passes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from mmt.config import Training

ADAM_EPSILON = 1e-8


class Optimizer:
    def __init__(self, module: nn.Module, training: Training, dtype: torch.dtype) -> None:
        self._training = training
        trainable = (parameter for parameter in module.parameters() if parameter.requires_grad)
        # Odd sizes go last, so that the rest stay aligned for the matrix kernels.
        self._parameters = sorted(trainable, key=lambda parameter: parameter.numel() % 8 != 0)
        self._weights = torch.cat([parameter.detach().flatten() for parameter in self._parameters])
        self._working = self._weights.to(dtype)
        self._gradient = torch.zeros_like(self._weights)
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
            parameter.data = piece

    @contextmanager
    def working_precision(self) -> Iterator[None]:
        """Inside, the module's parameters are the working copy."""
        self._point_at(self._working.copy_(self._weights))
        try:
            yield
        finally:
            self._point_at(self._weights)

    def accumulate(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        if loss.is_cuda:  # few launches
            self._gradient += torch.cat([gradient.flatten() for gradient in gradients])
        else:  # few copies
            for total, gradient in zip(self._pieces(self._gradient), gradients, strict=True):
                total += gradient

    def gradient(self) -> Tensor:
        return self._gradient

    def step(self, rate: float, divisor: float) -> None:
        """Update with the accumulated gradient over `divisor`, clipped. Reads nothing back."""
        training = self._training
        norm = self._gradient.dot(self._gradient).sqrt()
        self.state["step"] += 1
        # The kernel behind torch.optim.AdamW, whose import alone takes seconds.
        torch._fused_adamw_(
            [self._weights],
            [self._gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [self.state["step"]],
            lr=rate,
            beta1=training.adam_beta1,
            beta2=training.adam_beta2,
            weight_decay=training.weight_decay,
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
            grad_scale=(norm / training.clip_norm).clamp_min(divisor).float(),
        )
        self._gradient.zero_()
        self._working.copy_(self._weights)
