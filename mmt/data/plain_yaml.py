"""Reads a user's YAML file as plain dicts, lists and strings.

Such a file describes a corpus (`corpus.yaml`) or an experiment for `mmt-grid`.

Every scalar stays a string, and the key that it belongs to decides its type later. YAML's own rules
would make `no`, the code of Norwegian, a boolean, and would not take `1e-4` as a number. The limits
keep a small file of nested aliases from filling the memory.
"""

from pathlib import Path
from typing import Any

import yaml

from mmt.data.text import read_text
from mmt.errors import InputError

MAX_BYTES = 2**18
MAX_DEPTH = 10
MAX_VALUES = 100_000  # with aliases expanded
MERGE_KEY = "<<"  # brings in the keys of another mapping


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping that a YAML file holds. Refuse a faulty file, and give its name."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 1024} KB.")
    text = read_text(path)
    try:
        _check_depth(text, path)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    return _Builder(path).build(root, depth=0)


def _check_depth(text: str, path: Path) -> None:
    """Refuse deep nesting, which would overflow the stack when PyYAML composes its tree."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")


class _Builder:
    """Turns PyYAML's tree of one file into plain values, and counts them against the limits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._value_count = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        """Return a node as a list, a dict or a string, with any aliases in it expanded."""
        self._value_count += 1
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self._path} expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, depth)
        return node.value

    def _build_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        """Return a mapping as a dict, with any keys that `<<` merges in beneath its own.

        A repeated key is refused, since YAML would silently keep only its last value.
        """
        written: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{self._path}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a plain name.")
            if key.value in written:
                raise InputError(f"{where}: the key '{key.value}' is given twice.")
            if key.value == MERGE_KEY and isinstance(value, yaml.MappingNode):
                merged |= self.build(value, depth + 1)
            else:
                written[key.value] = self.build(value, depth + 1)
        return merged | written
