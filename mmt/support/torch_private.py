"""Wraps every private part of torch that the project uses, each with a public way to fall back on.

The private parts only save time or memory. So a version of torch that lacks one of them gives the
same results, and an upgrade of torch needs a look at this file alone. Most callers are in `speed/`.
"""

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
    """Return a nested attribute of a module, or None if this version of torch lacks it.

    `private("torch", "ops", "mkldnn")` gives `torch.ops.mkldnn`.
    """
    try:
        attribute = import_module(module)
        for name in names:
            attribute = getattr(attribute, name)
    except (ImportError, AttributeError):
        return None
    return attribute


def cpu_has_bf16() -> bool:
    """Say whether the CPU has instructions for bfloat16, without which that precision is slow."""
    is_supported = private("torch.cpu", "_is_avx512_bf16_supported")
    if is_supported:
        return bool(is_supported())
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


_ONEDNN_LINEAR = private("torch", "ops", "mkldnn", "_linear_pointwise")


def onednn_linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear` with the library oneDNN, which is faster on some CPUs."""
    if _ONEDNN_LINEAR is None:
        return F.linear(values, weight, bias)
    # The last three arguments say that no activation follows.
    return _ONEDNN_LINEAR(values, weight, bias, "none", [], "")


def may_have_hooks(tensor: Tensor) -> bool:
    """Say whether a hook may be waiting for a tensor's gradient, which a fast path could bypass.

    If this version of torch gives no way to tell, the answer is True, which is the safe one.
    """
    return bool(getattr(tensor, "_backward_hooks", True))


def release_failed_capture(pool: Any) -> None:
    """Give back the memory pool of a CUDA graph whose capture has failed.

    Until it is told that the capture has ended, torch 2.11 frees no memory again.
    """
    end_capture = private("torch._C", "_cuda_endAllocateToPool")
    release_pool = private("torch._C", "_cuda_releasePool")
    if pool and end_capture and release_pool:
        with suppress(RuntimeError):  # torch knows already
            end_capture(torch.cuda.current_device(), pool)
            release_pool(torch.cuda.current_device(), pool)


def adamw_step(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    step: Tensor,
    divisor: Tensor,
    **settings: float,
) -> None:
    """Take one step of AdamW in place, with the gradient divided by `divisor`.

    `mean` and `square` are the running averages of the gradient and of its square, and `step`
    counts this step too. The settings are lr, beta1, beta2, weight_decay and eps.
    """
    # This is the kernel behind torch.optim.AdamW, whose import alone takes seconds.
    fused_step = private("torch", "_fused_adamw_")
    if fused_step:
        # It takes a list of each kind of tensor. The empty one would be for AMSGrad.
        state: Any = [weights], [gradient], [mean], [square], [], [step]
        fused_step(*state, **settings, amsgrad=False, maximize=False, grad_scale=divisor)
        return

    rate = settings["lr"]
    beta1 = settings["beta1"]
    beta2 = settings["beta2"]
    gradient = gradient / divisor
    mean.lerp_(gradient, 1 - beta1)
    square.lerp_(gradient.square(), 1 - beta2)
    mean_correction = 1 - beta1**step  # for the averages' start at zero
    square_correction = 1 - beta2**step
    denominator = (square / square_correction).sqrt() + settings["eps"]
    weights.mul_(1 - rate * settings["weight_decay"])
    weights.sub_(rate * mean / mean_correction / denominator)


def saved_tensor(path: Path) -> Callable[[], np.ndarray] | None:
    """Return a function that maps the tensor in a file of `torch.save` into memory, as an array.

    Return None unless the file holds one contiguous tensor. Features in such a file may take many
    gigabytes, so they are never loaded whole.
    """
    fake_tensor_mode = private("torch._subclasses", "FakeTensorMode")
    if fake_tensor_mode:
        with fake_tensor_mode():  # this reads the tensor's description, and none of its values
            tensor = torch.load(path, map_location="cpu", weights_only=True)
        if not _is_contiguous_tensor(tensor):
            return None
        storage_start = getattr(tensor.untyped_storage(), "_checkpoint_offset", None)
        if storage_start is not None:
            dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
            offset = storage_start + tensor.storage_offset() * dtype.itemsize
            return lambda: np.memmap(path, dtype, "r", offset, tuple(tensor.shape))

    def load_mapped() -> Any:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)

    if not _is_contiguous_tensor(load_mapped()):
        return None
    return lambda: load_mapped().numpy(force=True)


def _is_contiguous_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_contiguous()
