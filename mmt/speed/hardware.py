"""Choosing the device and the precision of training, and setting torch up for them.

A command or a Ray worker owns its process, and calls `prepare`. The Python API runs in someone
else's program, so it calls `choose`, and changes torch's settings only within `borrowing`. A *card*
is a GPU, and a *trial* is one run of one model.
"""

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
from typing import NamedTuple

import torch

from mmt.errors import InputError, check_names
from mmt.support.console import say_once
from mmt.support.torch_private import cpu_has_bf16

PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16}
OLDEST_DRIVER = {"12": 525, "13": 580}  # NVIDIA's driver that each major version of CUDA needs
NVIDIA_SMI_SECONDS = 30
VALUES_TO_START_A_THREAD = 2**16  # torch uses no further thread for a smaller share of a tensor

# Two options of `mallopt`, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
FREED_BYTES_TO_KEEP = 2**30


@dataclass(frozen=True)
class Hardware:
    """The device that a trial runs on, and the precision of its training steps.

    Weights and evaluation are in float32 whatever that precision is.
    """

    device: torch.device
    precision: str = "float32"

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def name(self) -> str:
        """A description for people: the GPU's model, or the CPU's kind and instruction set."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"


def native_bf16(device: torch.device) -> bool:
    """Say whether the device has instructions for bf16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()


def choose(device: str = "auto", precision: str = "auto") -> Hardware:
    """Turn the user's `--device` and `--precision` into hardware, and change no setting.

    `auto` means a GPU if one works, and bf16 if the device has instructions for it.
    """
    device, precision = check_names(device, precision)
    chosen = _choose_device(device)
    if precision == "auto":
        precision = "bf16" if native_bf16(chosen) else "float32"
    return Hardware(chosen, precision)


def _choose_device(requested: str) -> torch.device:
    """Return the GPU if it is allowed and works, and otherwise the CPU.

    If the user asked for `cuda`, the lack of a working GPU is an error instead.
    """
    if requested == "cpu":
        return torch.device("cpu")
    problem = unusable_card()
    if torch.cuda.is_available() and not problem:
        return torch.device("cuda")
    if requested == "cuda":
        raise InputError(problem or "The device is 'cuda', but torch sees no GPU.")
    if problem:
        say_once(f"{problem} Until then the CPU is used.")
    return torch.device("cpu")


class _TorchSettings(NamedTuple):
    """The process-wide switches of torch that training changes."""

    flush_subnormals: bool
    cudnn: bool
    cudnn_attention: bool

    @classmethod
    def current(cls) -> "_TorchSettings":
        """Read the switches as they are now."""
        # torch cannot be asked whether it flushes, so compute a subnormal and see if it is zero.
        flushes = sys.float_info.min / 2 == 0
        return cls(flushes, torch.backends.cudnn.enabled, torch.backends.cuda.cudnn_sdp_enabled())

    def apply(self, device: torch.device) -> None:
        """Set the switches that matter on this device."""
        torch.set_flush_denormal(self.flush_subnormals)
        if device.type == "cuda":
            torch.backends.cudnn.enabled = self.cudnn
            torch.backends.cuda.enable_cudnn_sdp(self.cudnn_attention)


# A gate that has closed produces subnormal numbers, which slow a CPU unless they become zero.
# cuDNN makes a new plan for each sentence length, and its LSTM has no gradient in eval mode.
_OUR_SETTINGS = _TorchSettings(flush_subnormals=True, cudnn=False, cudnn_attention=False)


@contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """Set torch up for a call from someone else's program, and then leave it as it was found.

    The states of the random generators are restored too.
    """
    before = _TorchSettings.current()
    # Start torch's threads first. One that started later would flush subnormals for ever.
    torch.ones(VALUES_TO_START_A_THREAD * torch.get_num_threads())
    _OUR_SETTINGS.apply(device)
    cards = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(cards):
            yield
    finally:
        before.apply(device)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the CPU's and this device's generators. `torch.manual_seed` would seed every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def prepare(device: str = "auto", precision: str = "auto", threads: int | None = None) -> Hardware:
    """Choose the hardware, and set this process up for it for good. For commands and workers."""
    hardware = choose(device, precision)
    if threads:
        torch.set_num_threads(threads)
    _OUR_SETTINGS.apply(hardware.device)
    if hardware.device.type != "cuda":
        _tune_cpu_memory()
    return hardware


def _tune_cpu_memory() -> None:
    """Set oneDNN's caches and the C allocator for training on batches of ever-changing shapes."""
    # oneDNN keeps generated code for each shape. A thousand of them cost 600 MB and save nothing.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "48")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")

    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        libc = ctypes.CDLL(None)
        # Keep freed memory, or every large tensor of every step is paged in again.
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, FREED_BYTES_TO_KEEP)
        # But give back what an earlier trial in this process has freed.
        libc.malloc_trim(0)


def release_memory(device: torch.device) -> None:
    """Give unused GPU memory back. torch would keep it from the other trials on the card."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


def unusable_card() -> str | None:
    """Explain why torch cannot use this machine's GPU, and what to install.

    Returns None if the GPU works, if there is none, or if the user has hidden it.
    """
    if torch.cuda.is_available():
        return _unsupported_architecture()

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    card = None if is_hidden else _card_and_driver()
    if card is None:
        return None

    name, driver = card
    opening = f"This machine has a GPU, {name}, but torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"{opening} is built without CUDA. Install a CUDA build of torch and torchvision."

    cuda_major = torch.version.cuda.partition(".")[0]
    driver_major = int(driver.partition(".")[0])
    needed = OLDEST_DRIVER.get(cuda_major, 0)
    if driver_major >= needed:
        return f"{opening} cannot start it. `python -c 'import torch; torch.cuda.init()'` says why."
    return (
        f"{opening} needs NVIDIA's driver {needed} or later, and this one is {driver}. Install a "
        "newer driver, or a build of torch and torchvision for the CUDA version that nvidia-smi "
        "shows."
    )


class _Capability(NamedTuple):
    """A compute capability, which is NVIDIA's version number for a generation of GPUs."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


def _unsupported_architecture() -> str | None:
    """Explain that the installed torch has no code for this generation of GPU, or return None."""
    try:
        card = _Capability(*torch.cuda.get_device_capability())
    except RuntimeError:  # The first use of the card will say more than this could.
        return None

    built_for = []
    for architecture in torch.cuda.get_arch_list():  # such as sm_86 or compute_120
        match = re.match(r"(sm|compute)_(\d+)(\d)", architecture)
        if not match:
            continue
        build = _Capability(int(match[2]), int(match[3]))
        # Machine code (sm) runs within its major version, and PTX (compute) on anything later.
        is_ptx = match[1] == "compute"
        if build <= card and (is_ptx or build.major == card.major):
            return None
        built_for.append(build)
    if not built_for:
        return None

    oldest = min(built_for)
    newest = max(built_for)
    remedy = "the CUDA 12.6 build" if card < oldest else "the newest CUDA build"
    return (
        f"The GPU, {torch.cuda.get_device_name()}, has compute capability {card}, but torch "
        f"{torch.__version__} is built for {oldest} to {newest}. Install {remedy} of torch and "
        "torchvision."
    )


def _card_and_driver() -> tuple[str, str] | None:
    """Ask `nvidia-smi` for the first GPU's name and its driver's version, where torch sees none."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=NVIDIA_SMI_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.match(r"(.+), (\d+[.\d]*)", answer.stdout)
    if not match:
        return None
    return match[1], match[2]
