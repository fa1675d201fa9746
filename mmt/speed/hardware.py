"""Choosing the device and the training precision."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from mmt.errors import InputError, unknown
from mmt.speed.cards import unusable_card
from mmt.support.console import say_once
from mmt.support.torch_private import cpu_has_bf16

PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "float32"  # of training steps; weights and evaluation are always float32

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"


def native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is many times slower than float32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()


def check_names(device: str, precision: str) -> tuple[str, str]:
    device, precision = device.lower(), precision.lower()
    if device not in ("auto", "cpu", "cuda"):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    if precision not in ("auto", *PRECISIONS):
        raise unknown("precision", precision, ["auto", *PRECISIONS])
    return device, precision


def choose(device: str = "auto", precision: str = "auto") -> Hardware:
    device, precision = check_names(device, precision)
    fault = None if device == "cpu" else unusable_card()
    on_card = device != "cpu" and torch.cuda.is_available() and not fault
    if device == "cuda" and not on_card:
        raise InputError(fault or "The device is 'cuda', but torch sees no GPU.")
    if fault:
        say_once(f"{fault} Until then the CPU is used.")
    chosen = torch.device("cuda" if on_card else "cpu")
    if precision == "auto":
        precision = "bf16" if native_bf16(chosen) else "float32"
    return Hardware(chosen, precision)


def _switch(device: torch.device, flush: bool, cudnn: bool, cudnn_attention: bool) -> None:
    torch.set_flush_denormal(flush)  # a collapsed gate makes subnormals, which slow a CPU
    if device.type == "cuda":
        # cuDNN plans afresh for each sentence length, and its LSTM has no gradient in eval mode.
        torch.backends.cudnn.enabled = cudnn
        torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)


@contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """Set torch up for a call from someone else's program, and leave it as it was found."""
    flushes = sys.float_info.min / 2 == 0
    before = flushes, torch.backends.cudnn.enabled, torch.backends.cuda.cudnn_sdp_enabled()
    torch.ones(2**16 * torch.get_num_threads())  # a thread that started later would flush for ever
    _switch(device, flush=True, cudnn=False, cudnn_attention=False)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        _switch(device, *before)


def seed_torch(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, this leaves alone the cards that are not used."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def prepare(device: str = "auto", precision: str = "auto", threads: int | None = None) -> Hardware:
    """Pick the hardware and set this process up for it, for good. For commands and workers."""
    hardware = choose(device, precision)
    if threads:
        torch.set_num_threads(threads)
    _switch(hardware.device, flush=True, cudnn=False, cudnn_attention=False)
    if hardware.device.type == "cuda":
        return hardware
    # oneDNN keeps generated code for each shape. A thousand of them cost 600 MB and save nothing.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "48")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory, or every large tensor of every step is paged in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.malloc_trim(0)  # but not what an earlier trial in this process freed
    return hardware
