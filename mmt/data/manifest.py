"""Reads `corpus.yaml`, the optional file in which a user describes the corpus in a data folder.

The code calls that file the manifest. It gives what cannot be told from the files' names, and
docs/data.md describes its keys for users. A split is a training, validation or test set. Raw text
is as people write it, and Moses is the standard tokeniser of machine translation.
"""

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
CACHED_FROM = 2000  # a text of fewer lines is tokenised so quickly that it is not worth caching


def as_list(value: Any) -> list[Any]:
    """Wrap a single value in a list, so that a user may leave out the brackets in YAML."""
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]


def _language_codes(languages: list[str]) -> list[str]:
    """Spell languages as the key `pair` does, in which `zh-CN` is `zh_cn`."""
    return [language.lower().replace("-", "_") for language in languages]


class Manifest(BaseModel):
    """The keys of `corpus.yaml`, and the tokenisation that they ask for."""

    model_config = ConfigDict(frozen=True)

    # What a report calls the corpus, such as "3AM (Ma et al., 2024)".
    name: str = ""
    # Each split's file name, with {lang} for the language, or else the name of its table.
    splits: dict[str, str] = {}
    # Each split's further references.
    references: dict[str, Names] = {}
    # A table's columns for each language or role, by name or by a number from 1.
    columns: dict[str, Names] = {}
    # Each split's list of image names.
    images: dict[str, str] = {}
    # The folders or archives that hold the photos.
    photos: Names = []
    # The weights that each set of features came from.
    weights: dict[str, str] = {}
    # Whether the text still needs tokenising. True lower-cases it too. None lets the text decide.
    raw: Annotated[bool | Literal["cased"] | None, AnyCase] = None
    # Whether marks such as @@ join subwords. None lets the text decide.
    segmented: bool | None = None
    # The languages to split into characters.
    characters: Annotated[Names, AfterValidator(_language_codes)] = []
    # For a model that retrieves images for a sentence: the data folder whose images it searches.
    retrieve_from: str | None = None
    # Whether many held-out sentences are meant to be in training too.
    overlap: bool = False

    @property
    def cased(self) -> bool:
        """Say whether the text is raw and keeps its case."""
        return self.raw == "cased"

    def prepare(self, sentence: str, language: str) -> str:
        """Turn a sentence, as this corpus's files have it, into the tokens that a model reads."""
        sentence = composed(sentence)
        if language in self.characters:
            return tokenizing.split_characters(sentence)
        if self.cased:
            return tokenizing.tokenize_cased(sentence, language)
        if self.raw:
            return tokenizing.tokenize(sentence, language)
        return sentence

    def prepare_all(self, sentences: list[str], language: str) -> list[str]:
        """Return each sentence as `prepare` gives it.

        The Moses tokeniser is slow, so a text of at least `CACHED_FROM` lines is cached on disk.
        """

        def prepare_each() -> list[str]:
            return [self.prepare(sentence, language) for sentence in track(sentences, "Tokenising")]

        # Both True and "cased" ask for tokenising.
        needs_moses = self.raw and language not in self.characters
        if not needs_moses or len(sentences) < CACHED_FROM:
            return prepare_each()
        tool_versions = [file_digest(Path(tokenizing.__file__)), metadata.version("sacremoses")]
        key = [tool_versions, self.raw, language, sentences]
        return remembered("tokenised", key, prepare_each)


def manifest_file(root: Path) -> Path:
    """Return the path of a data folder's manifest, which may end in .yml, and need not exist."""
    usual = root / MANIFEST
    shorter = usual.with_suffix(".yml")
    if not usual.exists() and shorter.exists():
        return shorter
    return usual


def read_manifest(root: Path, defaults: Manifest | None = None) -> Manifest:
    """Read and check a data folder's manifest. Keys that it lacks come from `defaults`.

    A folder without a manifest gets only defaults. An unknown key or a bad value is refused.
    """
    path = manifest_file(root)
    written = read_yaml(path) if path.exists() else {}
    for key in written:
        if key not in Manifest.model_fields:
            raise InputError(f"{path}: {unknown('key', key, Manifest.model_fields)}")

    values = defaults.model_dump() if defaults else {}
    values.update(written)
    try:
        return Manifest(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        faulty_key = fault["loc"][0]
        # Pydantic would name only the first of the types that `raw` may have.
        cause = "write true, false or cased" if faulty_key == "raw" else fault["msg"]
        raise InputError(f"{path}: bad value of '{faulty_key}': {cause}.") from None
