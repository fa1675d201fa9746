"""`mmt keys`."""

import json
import textwrap
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument

from mmt.errors import unknown
from mmt.support import command_line


def keys(
    key: Annotated[str | None, Argument(help="Only this key.")] = None,
    settings: command_line.Settings = None,
    as_json: command_line.Json = False,
) -> None:
    """Each key's meaning, values and default. With --set fusion=FILE.py, that plug-in's too."""
    given = command_line.parse_settings(settings)

    from mmt.trial.keys import describe_keys

    found = describe_keys(given)
    if key is not None:
        names, wanted = [entry.key for entry in found], command_line.key_name(key)
        if not (found := [entry for entry in found if entry.key.lower() == wanted]):
            raise unknown("key", key, set(names))
    if as_json:
        print(json.dumps(list(map(asdict, found)), indent=1))
        return
    for entry in found:
        others = (f"; {_shown(value)} with {when}" for when, value in entry.other_defaults.items())
        lines = [entry.meaning, f"Values: {entry.values}"]
        lines.append(f"Default: {_shown(entry.default)}{''.join(others)}")
        lines += [f"Only with: {', '.join(entry.applies_to)}"] if entry.applies_to else []
        indents = {"initial_indent": "  ", "subsequent_indent": "    "}
        print(entry.key, *(textwrap.fill(line, 100, **indents) for line in lines), sep="\n")  # type: ignore[arg-type]


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
