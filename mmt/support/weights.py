"""Writes and reads files of tensors, such as a model's weights or a checkpoint.

They are safetensors files, so reading one runs no code. Each carries its format and a checksum,
since weights with a few wrong bytes would otherwise load, and give wrong translations.
"""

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
    """Write tensors, whole or not at all. `notes` are texts for `read_with_notes` to give back."""
    metadata = {"format": str(FORMAT), "crc32": _checksum(weights)} | notes
    with replacing(path) as temporary:
        temporary.write_bytes(save(weights, metadata))


def _checksum(weights: dict[str, Tensor]) -> str:
    """Return the CRC-32 of the bytes of all the tensors, taken in the order of their names."""
    checksum = 0
    for name in sorted(weights):
        values = weights[name].detach().cpu().reshape(-1)
        as_bytes = values.view(torch.uint8).numpy().data  # NumPy has no bfloat16
        checksum = zlib.crc32(as_bytes, checksum)
    return str(checksum)


def read_with_notes(path: Path, remedy: str = "") -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a file's tensors and notes. Refuse a damaged file, with `remedy` as the advice.

    The notes are the texts that were given to `write_weights`, with the format and the checksum. A
    file of a newer format is refused too.
    """
    try:
        with safe_open(path, framework="pt") as file:
            notes = file.metadata() or {}
            names = file.keys()
            weights = {name: file.get_tensor(name) for name in names}
    except SafetensorError:
        raise damaged(path, remedy) from None

    version = notes.get("format", "")
    if version.isdecimal():  # other tools write "pt" here
        check_format(path, int(version), FORMAT)
    if "crc32" in notes and notes["crc32"] != _checksum(weights):  # the first release wrote none
        raise damaged(path, remedy)
    return weights, notes


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors in a trained model's file."""
    weights, _ = read_with_notes(path, "Copy it again, or train it again.")
    return weights
