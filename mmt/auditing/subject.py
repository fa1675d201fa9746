"""What an audit asks of the system that it is about."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from mmt.audit_keys import AuditConfig
from mmt.auditing.pictures import Gallery, photo_gallery
from mmt.auditing.replies import Reply
from mmt.config import Config
from mmt.data.album import Album
from mmt.data.corpus import Split
from mmt.data.tokenizing import tokenize
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.files import digest
from mmt.vision.sources import FeatureSource

Nll = tuple[float, int]  # of one translation: nats, and tokens


class Subject(ABC):
    """Making one loads nothing large. `images` has what each picture loads, or None."""

    batch, parallel = 1, 1
    is_paid = False
    is_pinned = False  # its `version` and our own code are all that decide its answers
    takes_none = True  # it can translate with no image
    tokenized = False  # it reads and writes tokens, in place of text as people write it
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

    def gallery(self, split: Split, album: Album, features: FeatureSource | None) -> Gallery:
        if not album:
            raise InputError(
                "An audit needs the photos. Put them in images/ of the data folder, or name them "
                "with --images (in a space, audit_photos)."
            )
        if split.images is None:
            raise InputError(f"{split.name} has no list that names each line's photo.")
        return photo_gallery(album, split.images, self.options.audit_seed)

    @property
    def path(self) -> Path:
        return Path(self.options.audit)
