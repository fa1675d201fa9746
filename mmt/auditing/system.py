"""What an audit asks of the system that it is about."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from mmt.auditing.conditions import ImageConditions, photo_conditions
from mmt.auditing.options import PLACEHOLDER, AuditConfig
from mmt.auditing.replies import Reply
from mmt.config import Config
from mmt.data.corpus import Split
from mmt.data.names import CODES
from mmt.data.tokenizing import tokenize
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.files import digest
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.sources import FeatureSource

Nll = tuple[float, int]  # of one translation: nats, and tokens


class AuditedSystem(ABC):
    """Making one loads nothing large. `images` has what each picture loads, or None."""

    batch, parallel = 1, 1
    is_paid = False
    is_pinned = False  # its `version` and our own code are all that decide its answers
    takes_none = True  # it can translate with no image
    tokenized = False  # it reads and writes tokens, in place of text as people write it
    only_translates = False  # whatever it writes is its translation, however poor
    scores = False  # it has `nll`
    parameters = 0

    def __init__(self, config: AuditConfig) -> None:
        self.config, self.languages = config, config.system.pair.split("-")
        self.options: Any = config.audit

    @property
    @abstractmethod
    def version(self) -> Any:
        """Whatever, besides its keys, decides its answers. Never a path."""

    @property
    def identity(self) -> str:
        deciding = [getattr(self.options, key) for key in self.options.deciding]
        return digest(["audit", self.version, deciding, self.languages])

    @property
    def revisions(self) -> dict[str, str]:
        """Of each hub model that it stands on."""
        return {}

    def start(self, hardware: Hardware) -> None:
        """Before the attributes above are read, and before any call."""
        self.hardware = hardware

    def stop(self) -> None:  # noqa: B027
        """From another thread: let the calls that are under way end soon."""

    @abstractmethod
    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        """Its replies as they come. None or a `Failure` stands where there is none."""

    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        raise NotImplementedError

    def reads_corpus_text(self, split: Split) -> bool:
        """Whether the corpus's tokens are of the kind that it reads."""
        return self.tokenized

    def prepared(self, sentence: str, side: int) -> str:
        """From raw text."""
        return tokenize(sentence, self.languages[side]) if self.tokenized else sentence

    def trained_config(self) -> Config | None:
        """The config of a trained model, whose stored features may stand for the photos."""
        return None

    def takes_features_of(self, origin: dict[str, str] | None) -> bool:
        return False

    def conditions(
        self, split: Split, photo_source: PhotoSource, features: FeatureSource | None
    ) -> ImageConditions:
        if not photo_source:
            raise InputError(
                "An audit needs the photos. Put them in images/ of the data folder, or name them "
                "with --images (in a space, audit_photos)."
            )
        if split.images is None:
            raise InputError(f"{split.name} has no list that names each line's photo.")
        return photo_conditions(photo_source, split.images, self.options.audit_seed)

    @property
    def path(self) -> Path:
        return Path(self.options.audit)


NAMES = {code: name.capitalize() for name, code in CODES.items()}


class Chatting(AuditedSystem):
    def prompt(self, source: str) -> str:
        def filled(match: re.Match[str]) -> str:
            if match[1] == "source":
                return source
            code = self.languages[match[1] == "target_language"]
            language, _, variant = code.partition("_")
            if language not in NAMES:
                raise InputError(f"Name the language '{code}' in the prompt, for {match[0]}.")
            return f"{NAMES[language]} ({variant.upper()})" if variant else NAMES[language]

        return PLACEHOLDER.sub(filled, self.options.audit_prompt)
