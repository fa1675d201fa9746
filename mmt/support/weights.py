"""Files of tensors, each with its format and a checksum."""

import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmt.errors import damaged
from mmt.support.files import check_format, replacing

FORMAT = 1


def write_weights(path: Path, weights: dict[str, Tensor], **notes: str) -> None:
    with replacing(path) as temporary:
        own = {"format": str(FORMAT), "crc32": _checksum(weights)}
        temporary.write_bytes(save(weights, own | notes))


def _checksum(weights: dict[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(weights):
        values = weights[name].detach().cpu().reshape(-1)
        checksum = zlib.crc32(values.view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def read_with_notes(path: Path, remedy: str = "") -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, framework="pt") as file:
            notes = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in list(file.keys())}
    except SafetensorError:
        raise damaged(path, remedy) from None
    version = notes.get("format", "")  # other tools write "pt" here
    check_format(path, int(version) if version.isdecimal() else 1, FORMAT)
    if "crc32" in notes and notes["crc32"] != _checksum(weights):  # the first release wrote none
        raise damaged(path, remedy)
    return weights, notes


def read_weights(path: Path) -> dict[str, Tensor]:
    return read_with_notes(path, "Copy it again, or train it again.")[0]
