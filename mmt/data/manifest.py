"""`corpus.yaml`: the optional description of a corpus that is not Multi30k."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from mmt.data.plain_yaml import read_yaml
from mmt.data.text import composed
from mmt.data.tokenizing import split_characters, tokenize
from mmt.errors import InputError, unknown

MANIFEST = "corpus.yaml"


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    splits: dict[str, str] = {}  # file names, with {lang} for the language
    images: dict[str, str] = {}  # each split's list of image names
    raw: bool = False  # the text still needs lower-casing and tokenising
    characters: Annotated[list[str], BeforeValidator(as_list)] = []  # languages to split so
    retrieve_from: str | None = None  # the corpus whose training images are searched

    def prepare(self, sentence: str, language: str) -> str:
        sentence = composed(sentence)
        if language in self.characters:
            return split_characters(sentence)
        return tokenize(sentence, language) if self.raw else sentence


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST
    given = read_yaml(path) if path.exists() else {}
    for key in given.keys() - Manifest.model_fields.keys():
        raise InputError(f"{path}: {unknown('key', key, Manifest.model_fields)}")
    try:
        return Manifest(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path}: bad value of '{fault['loc'][0]}': {fault['msg']}.") from None
