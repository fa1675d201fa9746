"""Whether torch can use this machine's GPU, and giving its memory back."""

import gc
import os
import re
import subprocess

import torch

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
    found = (re.match(r"(sm|compute)_(\d+)(\d)", each) for each in torch.cuda.get_arch_list())
    builds = [(each[1], (int(each[2]), int(each[3]))) for each in found if each]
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
