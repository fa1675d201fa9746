"""The size of each file of a model's folder, by which one that was cut short is known."""

from pathlib import Path

from mmt.errors import damaged
from mmt.support.files import read_json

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
