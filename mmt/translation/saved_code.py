"""The plug-ins that a model's folder carries, and which of them may run when it is loaded."""

from pathlib import Path
from typing import Any

from mmt.backbones import BACKBONES, backbone_of
from mmt.config import Config
from mmt.errors import InputError
from mmt.fusions import FUSIONS
from mmt.plugins.code import by_package, read_files, write_files
from mmt.plugins.lookup import Sources, imports_key, names_file, names_plug_in, split_name
from mmt.resolve import restore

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
