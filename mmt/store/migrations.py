"""What results of earlier releases need in order to be read as today's."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmt.support.files import digest, read_json

# The code of the releases that checked no stored trial. They all gave the same results.
UNCHECKING_RELEASES = {"110f1327aaa41302", "bc32e9fb28e7d324", "1c78551e9fa7e484"}
REAL_EDGES = (
    "an earlier release gave its controls the edges of the real image. Run the space again to "
    "mend that"
)


def has_leaking_controls(result: Mapping[str, Any]) -> bool:
    return REAL_EDGES in result.get("obstacles", [])


def current_result(stored: dict[str, Any]) -> dict[str, Any]:
    stored.pop("most_changed", None)  # some sentences, which the translations' files hold too
    if "obstacles" not in stored and stored.get("config", {}).get("fusion") == "gmnmt":
        return stored | {"obstacles": [REAL_EDGES]}
    return stored


def first_release_facts(config: dict[str, Any], model: Path) -> dict[str, Any]:
    """What a system's seeds share. The first release kept a fusion's code only in the model."""
    if ".py" in config.get("fusion", ""):
        with suppress(OSError, ValueError):
            file, _, member = read_json(model / "model.json")["config"]["fusion"].partition(":")
            source = (model / file).read_text(encoding="utf-8")
            return config | {"fusion code": digest([source, member])}
    return config
