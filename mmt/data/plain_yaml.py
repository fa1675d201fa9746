"""YAML as plain data. Every scalar stays a string, so `1e-4` and `no` mean what their key says."""

from pathlib import Path
from typing import Any

import yaml

from mmt.data.text import read_text
from mmt.errors import InputError

MAX_BYTES = 2**18
MAX_DEPTH = 10
MAX_VALUES = 100_000  # with aliases expanded


def read_yaml(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 1024} KB.")
    text = read_text(path)
    try:
        _check_depth(text, path)
        top = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}.") from None
    if not isinstance(top, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    values = 0

    def build(node: yaml.Node, depth: int) -> Any:
        nonlocal values
        values += 1
        if values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{path} expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{path}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a plain name.")
            if key.value in mapping:
                raise InputError(f"{where}: the key '{key.value}' is given twice.")
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= build(value, depth + 1)
            else:
                mapping[key.value] = build(value, depth + 1)
        return merged | mapping

    return build(top, 0)


def _check_depth(text: str, path: Path) -> None:
    """Before composing, which recurses."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")
