"""`corpus.yaml`: the optional description of a corpus that is not Multi30k."""

from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from mmt.config import AnyCase
from mmt.data import tokenizing
from mmt.data.cache import remembered
from mmt.data.plain_yaml import read_yaml
from mmt.data.text import composed
from mmt.errors import InputError, unknown
from mmt.support.console import track
from mmt.support.files import file_digest

MANIFEST = "corpus.yaml"
CACHED_FROM = 2000  # lines; fewer are soon tokenised


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]


def _language_codes(languages: list[str]) -> list[str]:
    return [language.lower().replace("-", "_") for language in languages]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str = ""  # what a report calls the corpus, such as "3AM (Ma et al., 2024)"
    splits: dict[str, str] = {}  # file names, with {lang} for the language; or a table's
    references: dict[str, Names] = {}  # each split's further references
    columns: dict[str, Names] = {}  # of a table, by language or role: a name, or a number from 1
    images: dict[str, str] = {}  # each split's list of image names
    photos: Names = []  # folders or archives
    weights: dict[str, str] = {}  # that each set of features came from
    raw: Annotated[bool | Literal["cased"] | None, AnyCase] = None  # it still needs tokenising
    segmented: bool | None = None  # whether marks such as @@ are of subwords; by default judged
    characters: Annotated[Names, AfterValidator(_language_codes)] = []  # languages to split so
    retrieve_from: str | None = None  # the corpus whose training images are searched
    overlap: bool = False  # held-out sentences are meant to be in training too

    @property
    def cased(self) -> bool:
        return self.raw == "cased"

    def prepare(self, sentence: str, language: str) -> str:
        sentence = composed(sentence)
        if language in self.characters:
            return tokenizing.split_characters(sentence)
        if self.cased:
            return tokenizing.tokenize_cased(sentence, language)
        return tokenizing.tokenize(sentence, language) if self.raw else sentence

    def prepare_all(self, sentences: list[str], language: str) -> list[str]:
        def prepared() -> list[str]:
            return [self.prepare(sentence, language) for sentence in track(sentences, "Tokenising")]

        if not self.raw or language in self.characters or len(sentences) < CACHED_FROM:
            return prepared()
        tools = [file_digest(Path(tokenizing.__file__)), metadata.version("sacremoses")]
        return remembered("tokenised", [tools, self.raw, language, sentences], prepared)


def manifest_file(root: Path) -> Path:
    path = root / MANIFEST
    return next((file for file in (path, path.with_suffix(".yml")) if file.exists()), path)


def read_manifest(root: Path, defaults: Manifest | None = None) -> Manifest:
    path = manifest_file(root)
    given = read_yaml(path) if path.exists() else {}
    for key in given.keys() - Manifest.model_fields.keys():
        raise InputError(f"{path}: {unknown('key', key, Manifest.model_fields)}")
    try:
        return Manifest(**(defaults.model_dump() if defaults else {}) | given)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "write true, false or cased" if fault["loc"][0] == "raw" else fault["msg"]
        raise InputError(f"{path}: bad value of '{fault['loc'][0]}': {cause}.") from None
