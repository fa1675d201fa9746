"""Every private part of torch that the project uses. Results are the same without any of them."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def private(module: str, *names: str) -> Any:
    """None if this version of torch lacks it."""
    try:
        found = import_module(module)
        for name in names:
            found = getattr(found, name)
    except (ImportError, AttributeError):
        return None
    return found


def cpu_has_bf16() -> bool:
    if asks := private("torch.cpu", "_is_avx512_bf16_supported"):
        return bool(asks())
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def onednn_linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _ONEDNN_LINEAR is None:
        return F.linear(values, weight, bias)
    return _ONEDNN_LINEAR(values, weight, bias, "none", [], "")


_ONEDNN_LINEAR = private("torch", "ops", "mkldnn", "_linear_pointwise")


def may_have_hooks(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "_backward_hooks", True))


def release_failed_capture(pool: Any) -> None:
    """After a failed capture, torch 2.11 frees no memory again until it is told that it ended."""
    end = private("torch._C", "_cuda_endAllocateToPool")
    release = private("torch._C", "_cuda_releasePool")
    if pool and end and release:
        with suppress(RuntimeError):  # it knows already
            end(torch.cuda.current_device(), pool)
            release(torch.cuda.current_device(), pool)


def adamw_step(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    step: Tensor,
    divisor: Tensor,
    **settings: float,
) -> None:
    """In place, for the gradient over `divisor`. `step` counts this one.

    The settings are lr, beta1, beta2, weight_decay and eps.
    """
    # The kernel behind torch.optim.AdamW, whose import alone takes seconds.
    if fused := private("torch", "_fused_adamw_"):
        state: Any = [weights], [gradient], [mean], [square], [], [step]
        fused(*state, **settings, amsgrad=False, maximize=False, grad_scale=divisor)
        return
    rate, first, second = settings["lr"], settings["beta1"], settings["beta2"]
    gradient = gradient / divisor
    mean.lerp_(gradient, 1 - first)
    square.lerp_(gradient.square(), 1 - second)
    spread = (square / (1 - second**step)).sqrt() + settings["eps"]
    weights.mul_(1 - rate * settings["weight_decay"])
    weights.sub_(rate * mean / (1 - first**step) / spread)


def saved_tensor(path: Path) -> Callable[[], np.ndarray] | None:
    """A way to map the one contiguous tensor in a file of `torch.save`. None if it holds other."""
    if fake := private("torch._subclasses", "FakeTensorMode"):
        with fake():  # reads the tensor's description, and none of its values
            tensor = torch.load(path, map_location="cpu", weights_only=True)
        if not (isinstance(tensor, Tensor) and tensor.is_contiguous()):
            return None
        start = getattr(tensor.untyped_storage(), "_checkpoint_offset", None)
        if start is not None:
            dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
            offset = start + tensor.storage_offset() * dtype.itemsize
            return lambda: np.memmap(path, dtype, "r", offset, tuple(tensor.shape))

    def mapped() -> Any:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)

    tensor = mapped()
    usable = isinstance(tensor, Tensor) and tensor.is_contiguous()
    return (lambda: mapped().numpy(force=True)) if usable else None
