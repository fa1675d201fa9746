"""What results of earlier releases need in order to be read as today's."""

from collections.abc import Mapping
from typing import Any

# The code of the releases that checked no stored trial. They all gave the same results.
UNCHECKING_RELEASES = {"110f1327aaa41302", "bc32e9fb28e7d324", "1c78551e9fa7e484"}
REAL_EDGES = (
    "an earlier release gave its controls the edges of the real image. Run the space again to "
    "mend that"
)


def has_leaking_controls(result: Mapping[str, Any]) -> bool:
    return REAL_EDGES in result.get("obstacles", [])


def current_result(stored: dict[str, Any]) -> dict[str, Any]:
    if "obstacles" not in stored and stored.get("config", {}).get("fusion") == "gmnmt":
        return stored | {"obstacles": [REAL_EDGES]}
    return stored
