"""`model.json`: all that a model's folder says of it, but for its vocabulary and weights."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from mmt.errors import InputError, damaged
from mmt.support.files import read_versioned
from mmt.translation.sizes import REMEDY, check_sizes
from mmt.vision.detection import SIDE

FORMAT = 1


class Detector(BaseModel):
    """Where a model's objects came from."""

    weights: str
    classes: tuple[str, ...]
    side: int = SIDE


class Description(BaseModel):
    """The first release wrote none of the fields that have a default."""

    config: dict[str, Any]
    mask: tuple[int | None, list[str]] | tuple[None, list[str], dict[str, list[tuple[str, int]]]]
    feature_shape: tuple[int, ...]
    moments: list[list[float]]
    characters: tuple[str, ...]
    origin: dict[str, str] | None
    cased: bool = False
    joins_subwords: bool = False
    detector: Detector | None = None
    sizes: dict[str, int] = {}

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "model.json"
        if not path.is_file():
            raise InputError(f"{folder} is not a model folder: it has no model.json.")
        try:
            description = cls.model_validate(read_versioned(path, FORMAT, REMEDY))
        except ValidationError as error:
            field = error.errors()[0]["loc"][0]
            raise damaged(path, f"Its '{field}' is missing or wrong. {REMEDY}") from None
        check_sizes(folder, description.sizes)
        return description
