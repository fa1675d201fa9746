"""What a model's folder holds beside its weights: its description, and any code of its own."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from mmt.backbones import BACKBONES, backbone_of
from mmt.config import Config
from mmt.errors import InputError, damaged
from mmt.fusions import FUSIONS
from mmt.plugins.code import by_package, read_files, write_files
from mmt.plugins.lookup import Sources, imports_key, names_file, names_plug_in, split_name
from mmt.resolve import restore
from mmt.support.files import read_json, read_versioned
from mmt.vision.detection import SIDE

REMEDY = "Copy the model's folder again, or train it again with --rerun."
UNCHECKED = ("weights.safetensors", "objective.py", "reward.py")  # has a checksum; are never run


def sizes_in(folder: Path) -> dict[str, int]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    return {name: size for name, size in sizes.items() if name not in UNCHECKED}


def check_sizes(folder: Path, sizes: dict[str, int]) -> None:
    for name, size in sizes.items():
        path = folder / name
        if not path.is_file() or (path.stat().st_size < size and not _is_json(path)):
            edited = " If you changed it on purpose, remove it from `sizes` in model.json."
            raise damaged(path, f"It is gone or shorter than when it was saved. {REMEDY}{edited}")


def _is_json(path: Path) -> bool:
    """Then it was edited, not cut."""
    try:
        return path.suffix == ".json" and isinstance(read_json(path), dict | list)
    except ValueError:
        return False


FORMAT = 1


class Detector(BaseModel):
    """Where a model's objects came from."""

    weights: str
    classes: tuple[str, ...]
    side: int = SIDE


class Description(BaseModel):
    """The first release wrote none of the fields that have a default."""

    config: dict[str, Any]
    mask: tuple[int | None, list[str]] | tuple[None, list[str], dict[str, list[tuple[str, int]]]]
    feature_shape: tuple[int, ...]
    moments: list[list[float]]
    characters: tuple[str, ...]
    origin: dict[str, str] | None
    cased: bool = False
    joins_subwords: bool = False
    detector: Detector | None = None
    sizes: dict[str, int] = {}

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "model.json"
        if not path.is_file():
            raise InputError(f"{folder} is not a model folder: it has no model.json.")
        try:
            description = cls.model_validate(read_versioned(path, FORMAT, REMEDY))
        except ValidationError as error:
            field = error.errors()[0]["loc"][0]
            raise damaged(path, f"Its '{field}' is missing or wrong. {REMEDY}") from None
        check_sizes(folder, description.sizes)
        return description


PACKAGES = "packages"
RUN_TO_TRANSLATE: dict[str, Any] = {"backbone": BACKBONES, "fusion": FUSIONS}


def save_code(config: Config, folder: Path) -> dict[str, Any]:
    """Write each plug-in as it was read. Returns the keys, with files named from the folder."""
    flat = config.flat()
    flat["backbone"] = backbone_of(config).kind.saved_name(flat["backbone"])
    for key, plug_in in config.plug_ins.items():
        if plug_in.source is not None:
            write_files(folder, {f"{key}.py": plug_in.source})
            flat[key] = f"{key}.py:{plug_in.member}"
        write_files(folder / PACKAGES, plug_in.files or {})
    return flat


def restore_saved(flat: dict[str, Any], folder: Path, trust_code: bool) -> Config:
    """Without `trust_code`, only what is shipped can be named, however the name is written."""
    flat, sources = dict(flat), Sources()
    if any(names_plug_in(str(flat.get(key, ""))) for key in ("objective", "reward")):
        flat["objective"] = "mle"  # translating needs neither, so their code is never run
    for key, shipped in RUN_TO_TRANSLATE.items():
        value = str(flat.get(key, "")).strip()
        if value.lower() in shipped or not names_plug_in(value):
            continue
        if not trust_code:
            raise InputError(
                f"{folder} runs the code of its own {key}, {value}. "
                "If you trust it, pass --trust-code."
            )
        place = split_name(value)[0]
        saved = read_files(folder / PACKAGES)  # none in a model of the first release
        if names_file(value):
            flat[key] = str(folder / value)
            sources[imports_key((folder / place).resolve())] = saved
        elif (package := place.partition(".")[0]) in by_package(saved):
            sources[package] = saved
    return restore(flat, sources)
