"""Finds the file paths that stand inside the value of a setting, or inside a message.

Reports use this to shorten or hide the folders of the user's machine. Some settings also name
several files, joined by `+`.
"""

import os
import re
from pathlib import Path

ELIDED = ".../"  # in place of the folders of a path
# The folders of an absolute path in running text, but not those of a web address.
FOLDERS = re.compile(r"""(?<![\w./~<-])/(?:[^\s/'"`,;:()]+/)+""")
PATH_VALUE = re.compile(r"(\w+:)?(?P<path>/(?!/).*)")  # such as /data/a.txt, or words:/data/a.txt


def absolute_path_of(value: object) -> Path | None:
    """Return the absolute path that a setting's value holds, after any prefix such as `hf:`.

    Return None for any other value, such as a number, a name or a relative path.
    """
    if not isinstance(value, str):
        return None
    match = PATH_VALUE.fullmatch(value)
    return Path(match["path"]) if match else None


def without_folders(text: str) -> str:
    """Shorten each absolute path in the text to its last part, so that the text can be shared."""
    return FOLDERS.sub(ELIDED, text)


def split_paths(joined: str, folder: Path = Path()) -> list[Path]:
    """Split paths that are joined by `+`. A `+` within the name of an existing file stays.

    Relative paths are found from `folder`.
    """
    parts = joined.split("+")
    paths = []
    while parts:
        part_count = _parts_in_first_path(parts, folder)
        paths.append(_path_of(parts[:part_count], folder))
        parts = parts[part_count:]
    return paths


def _parts_in_first_path(parts: list[str], folder: Path) -> int:
    """Return how many leading parts, at most, together name an existing file, or 1 if none do."""
    for count in range(len(parts), 1, -1):
        # For a name that is too long, this gives False where `Path.is_file` raises an error.
        if os.path.isfile(_path_of(parts[:count], folder)):  # noqa: PTH113
            return count
    return 1


def _path_of(parts: list[str], folder: Path) -> Path:
    """Join pieces that were split at `+` into one path again, which starts from `folder`."""
    name = "+".join(parts).strip()
    return folder / Path(name).expanduser()
