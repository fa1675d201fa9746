"""Converts dataclasses to and from the JSON that a results folder holds.

Users keep their results across releases, so a key on disk never changes. A field is stored under
its own name unless it is annotated with `stored_as`. To rename a field, give it that annotation:

    missing_features: Annotated[str | None, stored_as("lack")]

`tests/released/test_names_on_disk.py` fails if a rename reaches the disk.
"""

from functools import cache
from typing import Any, TypeVar

from pydantic import Field, TypeAdapter

Record = TypeVar("Record")


def stored_as(key: str) -> Any:
    """Return the annotation that stores a field under `key`, whatever the code calls it."""
    return Field(alias=key)


def to_stored(record: object) -> dict[str, Any]:
    """Return a dataclass as a JSON object, with the keys that it has on disk."""
    kind: type = type(record)
    return _adapter(kind).dump_python(record, mode="json", by_alias=True)


def from_stored(kind: type[Record], stored: object) -> Record:
    """Build a dataclass from its JSON object, and ignore any key that it has no field for.

    Raises `ValueError` if a required key is missing, or a value has the wrong type.
    """
    any_kind: type = kind
    return _adapter(any_kind).validate_python(stored)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    """Return pydantic's converter for a dataclass. Building one is slow, so each is kept."""
    return TypeAdapter(kind)
