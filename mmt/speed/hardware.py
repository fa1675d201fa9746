"""Choosing the device and the training precision."""

import ctypes
import gc
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from mmt.errors import InputError, check_names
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


OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version


def unusable_card() -> str | None:
    """What stands between torch and a card that the machine has, with what to install."""
    if torch.cuda.is_available():
        return _not_built_for()
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1") or not (seen := _seen()):
        return None
    (name, driver), cuda = seen, torch.version.cuda
    start = f"This machine has a GPU, {name}, but torch {torch.__version__}"
    if cuda is None:
        return f"{start} is built without CUDA. Install a CUDA build of torch and torchvision."
    needed = OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) >= needed:
        return f"{start} cannot start it. `python -c 'import torch; torch.cuda.init()'` says why."
    return (
        f"{start} needs NVIDIA's driver {needed} or later, and this one is {driver}. Install a "
        "newer driver, or a build of torch and torchvision for the CUDA version that nvidia-smi "
        "shows."
    )


def _not_built_for() -> str | None:
    try:
        card = torch.cuda.get_device_capability()
    except RuntimeError:  # the first use of the card will say more than this could
        return None
    found = (re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list())
    builds = [(match[1], (int(match[2]), int(match[3]))) for match in found if match]
    # Machine code runs within its major version, and PTX on anything later.
    if not builds or any(b <= card and (b[0] == card[0] or k == "compute") for k, b in builds):
        return None
    oldest, newest = min(b for _, b in builds), max(b for _, b in builds)
    remedy = "the CUDA 12.6 build" if card < oldest else "the newest CUDA build"
    return (
        f"The GPU, {torch.cuda.get_device_name()}, has compute capability {card[0]}.{card[1]}, but "
        f"torch {torch.__version__} is built for {oldest[0]}.{oldest[1]} to {newest[0]}.{newest[1]}"
        f". Install {remedy} of torch and torchvision."
    )


def _seen() -> tuple[str, str] | None:
    """The first card's name and driver."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d+[.\d]*)", listed)
    return (found[1], found[2]) if found else None


def release_memory(device: torch.device) -> None:
    """torch keeps what it has freed, and the card's other trials cannot have it."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
