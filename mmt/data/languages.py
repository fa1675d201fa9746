"""Languages by the English names that files and columns give them."""

from collections.abc import Iterable

from mmt.errors import InputError

CODES = {
    "arabic": "ar",
    "assamese": "as",
    "bengali": "bn",
    "chinese": "zh",
    "czech": "cs",
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "hausa": "ha",
    "hindi": "hi",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "malayalam": "ml",
    "odia": "or",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
    "turkish": "tr",
    "ukrainian": "uk",
}


class MissingLanguage(InputError):
    """The corpus lacks a language of the pair. It has those `found`."""

    def __init__(self, message: str, found: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.found = sorted(found)
