"""What an audit needs from the system that it questions.

An *audit* tests whether a finished system uses its images. It makes *calls*, which ask for
translations or for the negative log-likelihood (NLL) of given ones, and it stores the *answers*.
The system's *keys* are its settings.

Each kind of system subclasses `AuditedSystem`: a user's program, a chat server, a vision-language
model from the Hugging Face hub, and one of our own models.
"""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from mmt.auditing.conditions import ImageConditions, photo_conditions
from mmt.auditing.options import PLACEHOLDER, AuditConfig
from mmt.auditing.replies import Reply
from mmt.config import Config
from mmt.data.names import CODES
from mmt.data.split import Split
from mmt.data.tokenizing import tokenize
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.files import digest
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.sources import FeatureSource

Nll = tuple[float, int]  # of one translation: its negative log-likelihood in nats, and its tokens
LANGUAGE_NAMES = {code: name.capitalize() for name, code in CODES.items()}


class AuditedSystem(ABC):
    """A translator that is taken as it comes. Making one loads nothing large.

    In its methods, `images` has what each sentence's `Picture` loads, or None for no image.
    """

    batch = 1  # how many sentences it takes in one call
    parallel = 1  # how many calls may be under way at once
    is_paid = False  # its calls may cost money, so none is repeated lightly
    is_pinned = False  # its `version` and our own code are all that decide its answers
    takes_none = True  # it can translate with no image
    tokenized = False  # it reads and writes tokens, in place of text as people write it
    only_translates = False  # whatever it writes is its translation, however poor
    scores = False  # it has `nll`
    parameters = 0  # if their number is known

    def __init__(self, config: AuditConfig) -> None:
        self.config = config
        self.options: Any = config.audit  # the keys of its own kind
        self.languages = config.system.pair.split("-")

    @property
    def path(self) -> Path:
        """The file or folder that the key `audit` names, for the kinds that have one."""
        return Path(self.options.audit)

    @property
    @abstractmethod
    def version(self) -> Any:
        """Whatever decides the system's answers besides its keys, such as a hash of its files.

        This is never a path, so that a system can be moved and keep its answers.
        """

    @property
    def identity(self) -> str:
        """The hash under which its answers are stored, whichever corpus they are about."""
        deciding_keys = [getattr(self.options, key) for key in self.options.deciding]
        return digest(["audit", self.version, deciding_keys, self.languages])

    @property
    def revisions(self) -> dict[str, str]:
        """The commit of each hub model that it is built on, for the trial's provenance."""
        return {}

    def start(self, hardware: Hardware) -> None:
        """Get ready for calls. The attributes above may be read only after this."""
        self.hardware = hardware

    def stop(self) -> None:  # noqa: B027
        """Let the calls that are under way end soon. This is called from another thread."""

    @abstractmethod
    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        """Return its reply to each sentence. None or a `Failure` stands where there is none."""

    def nll(self, sources: list[str], targets: list[str], images: list[Any]) -> list[Nll]:
        """Return the NLL of each given translation. Only a system that sets `scores` has this."""
        raise NotImplementedError

    def reads_corpus_text(self, split: Split) -> bool:
        """Say whether it can be given the corpus's tokens, in place of the text as written."""
        return self.tokenized

    def prepared(self, sentence: str, side: int) -> str:
        """Bring raw text into the form that it reads. `side` is 0 for a source, 1 for a target."""
        if self.tokenized:
            return tokenize(sentence, self.languages[side])
        return sentence

    def trained_config(self) -> Config | None:
        """Return the config of a model of ours that reads features, and None for other systems.

        With that config, the audit finds the corpus's stored features, to give in place of photos.
        """
        return None

    def takes_features_of(self, origin: dict[str, str] | None) -> bool:
        """Say whether the system can read features from the network and weights in `origin`."""
        return False

    def conditions(
        self, split: Split, photo_source: PhotoSource, features: FeatureSource | None
    ) -> ImageConditions:
        """Return the images to show it on one test set. These are photos, for most systems."""
        if not photo_source:
            raise InputError(
                "An audit needs the photos. Put them in images/ of the data folder, or name them "
                "with --images (in a space, audit_photos)."
            )
        if split.images is None:
            raise InputError(f"{split.name} has no list that names each line's photo.")
        return photo_conditions(photo_source, split.images, self.options.audit_seed)


class ChatSystem(AuditedSystem):
    """A system that is asked for its translation in a prompt."""

    def prompt(self, source: str) -> str:
        """Return the user's prompt with the sentence and the names of the languages filled in."""
        source_code, target_code = self.languages

        def value_of(placeholder: re.Match[str]) -> str:
            if placeholder[1] == "source":
                return source
            code = target_code if placeholder[1] == "target_language" else source_code
            return _language_name(code, placeholder[0])

        return PLACEHOLDER.sub(value_of, self.options.audit_prompt)


def _language_name(code: str, placeholder: str) -> str:
    """Turn `de` into "German", and `de_ch` into "German (CH)", for a prompt.

    An unknown code is refused, with a message that names the prompt's `placeholder`.
    """
    language, _, variant = code.partition("_")
    if language not in LANGUAGE_NAMES:
        raise InputError(f"Name the language '{code}' in the prompt, for {placeholder}.")
    if variant:
        return f"{LANGUAGE_NAMES[language]} ({variant.upper()})"
    return LANGUAGE_NAMES[language]
