"""Files of tensors, each with its format."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmt.errors import InputError
from mmt.support.files import check_format, replacing

FORMAT = 1


def write_weights(path: Path, weights: dict[str, Tensor], **notes: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(save(weights, {"format": str(FORMAT)} | notes))


def read_with_notes(path: Path, remedy: str = "") -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, framework="pt") as file:
            notes = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in list(file.keys())}
    except SafetensorError:
        raise InputError(f"{path} is damaged. {remedy}".strip()) from None
    version = notes.get("format", "")  # other tools write "pt" here
    check_format(path, int(version) if version.isdecimal() else 1, FORMAT)
    return weights, notes


def read_weights(path: Path) -> dict[str, Tensor]:
    return read_with_notes(path)[0]
