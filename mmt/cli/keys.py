"""`mmt keys`, which explains each *key*: a setting that `--set` or an experiment's file can
give.
"""

import json
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from mmt.errors import unknown
from mmt.support import command_line

if TYPE_CHECKING:
    from mmt.trial.keys import Key

LINE_WIDTH = 100


def keys(
    key: Annotated[str | None, Argument(help="Show only this key.")] = None,
    settings: command_line.Settings = None,
    as_json: command_line.Json = False,
) -> None:
    """Show each key's meaning, values and default.

    With --set fusion=FILE.py, the options of that plug-in are shown too.
    """
    given_keys = command_line.parse_settings(settings)

    from mmt.trial.keys import describe_keys

    entries = describe_keys(given_keys)
    if key is not None:
        names = {entry.key for entry in entries}
        entries = [entry for entry in entries if entry.key.lower() == command_line.key_name(key)]
        if not entries:
            raise unknown("key", key, names)
    if as_json:
        print(json.dumps(list(map(asdict, entries)), indent=1))
        return
    for entry in entries:
        print(entry.key)
        for line in _explanation(entry):
            print(textwrap.fill(line, LINE_WIDTH, initial_indent="  ", subsequent_indent="    "))


def _explanation(entry: "Key") -> list[str]:
    """Return the lines that stand under a key's name."""
    defaults = [_as_typed(entry.default)]
    for setting, value in entry.other_defaults.items():
        defaults.append(f"{_as_typed(value)} with {setting}")
    lines = [entry.meaning, f"Values: {entry.values}", f"Default: {'; '.join(defaults)}"]
    if entry.applies_to:
        lines.append(f"Only with: {', '.join(entry.applies_to)}")
    return lines


def _as_typed(value: Any) -> str:
    """Write a value as a user would type it after `--set`, such as `none` or `true`."""
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, bool | None):
        return str(value).lower()
    return str(value)
