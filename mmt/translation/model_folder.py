"""What a saved model's folder holds beside its weights: `model.json`, and any code of its own.

`Translator.save` and `Translator.load` use this. A folder may come from somebody else, or be half
copied. So its files are checked against their recorded sizes, and the code of its plug-ins is run
only if the user trusts it. A *plug-in* is a part of the model that a user wrote: its backbone (the
encoder-decoder), its fusion (which brings in the image), or its objective or reward of training.
*Keys* are settings.
"""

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

FORMAT = 1
REMEDY = "Copy the model's folder again, or train it again with --rerun."
PACKAGES = "packages"  # the folder of the modules that a plug-in imports
# The weights carry a checksum of their own, and the other two are never run.
UNCHECKED_FILES = ("weights.safetensors", "objective.py", "reward.py")
# The keys whose code a model needs in order to translate, each with its shipped names.
RUN_TO_TRANSLATE: dict[str, Any] = {"backbone": BACKBONES, "fusion": FUSIONS}
RUN_ONLY_TO_TRAIN = ("objective", "reward")

# As `Mask.to_json` writes it: how many words are kept, and which are hidden. A mask of positions
# adds those of each sentence.
StoredMask = tuple[int | None, list[str]] | tuple[None, list[str], dict[str, list[tuple[str, int]]]]


class DetectorRecord(BaseModel):
    """The object detector that a model's training objects came from, to use on new photos too."""

    weights: str
    classes: tuple[str, ...]
    side: int = SIDE  # pixels that a photo is scaled to


class ModelDescription(BaseModel):
    """The content of `model.json`. The first release wrote none of the fields with a default.

    Most fields are those of the `Translator` of the same name.
    """

    config: dict[str, Any]
    mask: StoredMask
    feature_shape: tuple[int, ...]
    moments: list[list[float]]  # the training features' mean and deviation, if they normalise
    characters: tuple[str, ...]
    origin: dict[str, str] | None
    cased: bool = False
    joins_subwords: bool = False
    detector: DetectorRecord | None = None
    sizes: dict[str, int] = {}  # in bytes, of the folder's other files

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a model's description, and refuse the folder if any file of it is lost or cut."""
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


def sizes_in(folder: Path) -> dict[str, int]:
    """Return the size of each file in a model's folder, by its path there, for `check_sizes`."""
    sizes = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and name not in UNCHECKED_FILES:
            sizes[name] = path.stat().st_size
    return sizes


def check_sizes(folder: Path, sizes: dict[str, int]) -> None:
    """Refuse a folder in which a file is gone or shorter than it was, as after a broken copy.

    A shorter file that is still valid JSON was edited and not cut, so it is accepted.
    """
    for name, size in sizes.items():
        path = folder / name
        is_whole = path.is_file() and (path.stat().st_size >= size or _is_valid_json(path))
        if not is_whole:
            raise damaged(
                path,
                f"It is gone or shorter than when it was saved. {REMEDY} If you changed it on "
                "purpose, remove it from `sizes` in model.json.",
            )


def _is_valid_json(path: Path) -> bool:
    """Return whether a file is whole JSON. If a shorter file still is, it was edited, not cut."""
    if path.suffix != ".json":
        return False
    try:
        return isinstance(read_json(path), dict | list)
    except ValueError:
        return False


def save_code(config: Config, folder: Path) -> dict[str, Any]:
    """Write the code of each plug-in into a model's folder, as it was when it was loaded.

    Return the config's keys, in which each plug-in's file is now named relative to the folder.
    """
    keys = config.flat()
    keys["backbone"] = backbone_of(config).kind.saved_name(keys["backbone"])
    for key, plug_in in config.plug_ins.items():
        if plug_in.source is not None:
            write_files(folder, {f"{key}.py": plug_in.source})
            keys[key] = f"{key}.py:{plug_in.member}"
        write_files(folder / PACKAGES, plug_in.files or {})
    return keys


def restore_saved(saved_keys: dict[str, Any], folder: Path, trust_code: bool) -> Config:
    """Turn the keys that `save_code` returned back into a config, with the folder's own plug-ins.

    Without `trust_code`, only a shipped backbone and fusion are allowed, however they are named.
    """
    keys = dict(saved_keys)
    if any(names_plug_in(str(keys.get(key, ""))) for key in RUN_ONLY_TO_TRAIN):
        keys["objective"] = "mle"  # Translating needs neither, so their code is never run.

    sources = Sources()
    for key, shipped in RUN_TO_TRANSLATE.items():
        name = str(keys.get(key, "")).strip()
        if name.lower() in shipped or not names_plug_in(name):
            continue
        if not trust_code:
            raise InputError(
                f"{folder} runs the code of its own {key}, {name}. "
                "If you trust it, pass --trust-code."
            )
        file_or_module = split_name(name)[0]
        saved_modules = read_files(folder / PACKAGES)  # A model of the first release has none.
        if names_file(name):
            keys[key] = str(folder / name)
            sources[imports_key((folder / file_or_module).resolve())] = saved_modules
            continue
        package = file_or_module.partition(".")[0]
        if package in by_package(saved_modules):
            sources[package] = saved_modules
    return restore(keys, sources)
