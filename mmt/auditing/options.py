"""The settings, or *keys*, of an audit, which tests whether a finished system uses its images.

An audit is a kind of *trial*, or run, that trains nothing. It asks the system for translations, and
stores its *answers*. A *space* is a YAML file that lists the trials of an experiment.

The key `audit` names the system, and its form decides the kind: one of our own models, a program, a
model from the Hugging Face hub or a chat server. Each kind has a class of keys here. None of this
needs torch, so that a report can read it.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from mmt.config import (
    Component,
    Count,
    Decoding,
    Limit,
    Options,
    Positive,
    Rate,
    SystemOptions,
    key,
    section,
)
from mmt.data.masking import canonical_mask
from mmt.errors import InputError
from mmt.scoring.extracting import pattern_in

PROMPT = (
    "Translate this {source_language} sentence into {target_language}. Reply with only the "
    "translation.\n{source}"
)
PLACEHOLDER = re.compile(r"\{(\w+)\}")
PLACEHOLDERS = ("source", "source_language", "target_language")
TRUST = "Run the code that the model brings."


class Audit(Options):
    """The keys that every kind of audited system has."""

    card_share: ClassVar[float] = 1  # of a GPU, that its trial asks for

    audit: str = key(
        "none",
        "A system to audit in place of training one: a model's folder, hf:NAME, FILE.py or the "
        "address of a chat server.",
    )
    audit_splits: str = key("all", "The held-out splits to run it on, joined by +.")
    audit_seed: Count = key(1, "Decides which wrong images it is given, and the noise.")
    audit_limit: Limit = key(None, "Audit only the first sentences of each set, to try it out.")
    audit_photos: str = key("", "A folder or archive of photos, if the corpus has none.")
    audit_extract: str = key(
        "", "Where the translation is in a reply: a field of JSON, or a pattern with one group."
    )
    audit_as_is: bool = key(False, "Score the replies even if most carry more than a translation.")

    @field_validator("audit_extract")
    @classmethod
    def _is_a_field_or_a_pattern(cls, named: str) -> str:
        pattern_in(named)  # which refuses a bad pattern
        return named

    def without_effect(self, typed_keys: Any) -> set[str]:
        """Name the keys that change nothing. An audit runs once, whatever seeds its space has."""
        return {"seed"}

    @property
    def deciding(self) -> tuple[str, ...]:
        """The keys that change the system's answers, and so enter the id that those are under."""
        return ()

    @property
    def reading(self) -> dict[str, Any]:
        """The keys that change how the answers are read, with their values, where they are set.

        They enter the trial's id but not that of the answers, so changing them repeats no call.
        """
        keys = ("audit_extract", "audit_as_is")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @property
    def label(self) -> str:
        """The system's name in tables and messages."""
        return Path(self.audit).name


class OwnModel(Audit):
    """The keys of a model that was trained here."""

    card_share = 0.25

    trust_code: bool = key(False, TRUST)

    @property
    def label(self) -> str:
        """The name of the model's folder, or of its trial's if the folder is just `model`."""
        path = Path(self.audit)
        return path.parent.name if path.name == "model" else path.name


class Program(Audit):
    """The keys of a Python file with a `translate` function."""

    audit_batch: Positive = key(32, "How many sentences it is given at once.")


class Prompted(Audit):
    """The keys of any chat model, which is asked for its translation in a prompt."""

    audit_prompt: str = key(
        PROMPT, "What it is asked, with {source} and perhaps {source_language}, {target_language}."
    )
    reply_tokens: Annotated[int, Field(gt=0, le=100_000)] = key(
        128, "The most tokens that a reply may have."
    )

    @field_validator("audit_prompt")
    @classmethod
    def _has_its_placeholders(cls, prompt: str) -> str:
        """Refuse a prompt that has no place for the sentence, or has an unknown placeholder."""
        used = set(PLACEHOLDER.findall(prompt))
        if "source" not in used or not used.issubset(PLACEHOLDERS):
            raise ValueError(
                "it needs {source}, and may have only {source_language} and {target_language} too"
            )
        return prompt


class HubModel(Prompted):
    """The keys of a vision-language model that transformers loads."""

    audit_batch: Positive = key(32, "How many sentences it is given at once.")
    image_tiles: bool = key(False, "Let a model that can do so cut each photo into tiles. Slower.")
    trust_code: bool = key(False, TRUST)

    @property
    def deciding(self) -> tuple[str, ...]:
        return "audit_prompt", "reply_tokens", "image_tiles"


class Server(Prompted):
    """The keys of a model behind a chat server."""

    card_share = 0

    request_fields: str = key(
        "", 'Further fields of each request, as {"reasoning_effort": "low"}. null removes one.'
    )
    served_model: str = key(..., "The name of the model on that server.")
    parallel_calls: Annotated[int, Field(gt=0, le=256)] = key(4, "The calls under way at once.")
    calls_a_minute: Limit = key(None, "A limit of your own, beside those that the server sets.")
    call_seconds: Rate = key(120, "How long to wait for a reply before asking again.")

    @field_validator("request_fields")
    @classmethod
    def _is_an_object(cls, text: str) -> str:
        """Check the fields, and write them in one order, since they are part of a trial's id."""
        fields = json.loads(text or "{}")
        if not isinstance(fields, dict) or fields.keys() & {"messages", "model", "stream"}:
            raise ValueError("it must be a JSON object, without messages, model or stream")
        return json.dumps(fields, sort_keys=True) if fields else ""

    @property
    def deciding(self) -> tuple[str, ...]:
        keys = ("audit", "served_model", "audit_prompt", "reply_tokens")
        if self.request_fields:  # Only then, so that earlier audits keep their answers.
            return (*keys, "request_fields")
        return keys

    @property
    def label(self) -> str:
        return self.served_model


# By the form that the value of `audit` has, as `mmt keys` shows it.
KINDS: dict[str, type[Audit]] = {
    "MODEL": OwnModel,
    "FILE.py": Program,
    "hf:NAME": HubModel,
    "ADDRESS": Server,
}


def kind_and_name(value: str) -> tuple[type[Audit], str]:
    """Return the kind of system that a value of `audit` names, and that value in its one form.

    Any path in it is made absolute.
    """
    value = value.strip()
    if value.lower().startswith(("http://", "https://")):
        return Server, _server_address(value)
    if value.lower().startswith("hf:"):
        name = value[len("hf:") :]
        folder = Path(name).expanduser()
        if name and folder.is_dir():
            name = str(folder.resolve())
        return HubModel, f"hf:{name}"
    kind = Program if value.endswith(".py") else OwnModel
    return kind, str(Path(value).expanduser().resolve())


def _server_address(typed: str) -> str:
    """Return a server's address without its endpoint. Refuse one that might hold a secret."""
    base, mark, query = typed.partition("?")
    if mark and not re.fullmatch(r"api-version=[\w.-]+", query):
        raise InputError(
            "A server's address may have no query but Azure's ?api-version=, since it is "
            "stored, and any other might hold a key."
        )
    if re.search(r"[@#\\]", base) or not urlsplit(base).netloc:
        raise InputError(
            "Give a server's address as http://HOST:PORT/v1, with no key in it, since it is "
            "stored. The key is read from a variable named after the host, as MMT_KEY_MY_HOST "
            "for my.host."
        )
    return base.rstrip("/").removesuffix("/chat/completions") + mark + query


class Task(Options):
    """The keys that an audit shares with a trial that trains."""

    pair: Annotated[str, SystemOptions.model_fields["pair"]] = "en-de"
    mask: str = "none"
    seed: Count = 1
    audit_shuffles: Annotated[int, Decoding.model_fields["audit_shuffles"]] = 3


@dataclass(frozen=True)
class AuditConfig:
    """All the keys of one audit, checked and with their defaults."""

    system: Task
    audit: Audit
    images: ClassVar[None] = None  # it takes no features, so it has no controls
    plug_ins: ClassVar[Mapping[str, Component[Any]]] = {}

    @classmethod
    def of(cls, typed_keys: Mapping[str, Any]) -> "AuditConfig":
        """Check the keys that a user gave, and write each path and the mask in one way."""
        kind, name = kind_and_name(str(typed_keys["audit"]))
        values = {**typed_keys, "audit": name, "audit_photos": ""}
        if photos := typed_keys.get("audit_photos"):
            values["audit_photos"] = str(Path(photos).expanduser().resolve())
        values["mask"] = canonical_mask(section(Task, values).mask)
        config = cls(section(Task, values), section(kind, values))
        if not config.system.audit_shuffles:
            raise InputError("An audit needs wrong images, so audit_shuffles must be at least 1.")
        return config

    @property
    def labels(self) -> dict[str, str]:
        """What a system's name shows for these keys. An empty label leaves its key out."""
        return {"audit": self.audit.label, "served_model": ""}

    def sections(self) -> list[Options]:
        """List the groups of keys that this config has, as every kind of config does."""
        return [self.system, self.audit]

    def flat(self) -> dict[str, Any]:
        """Return every key with its value, as a trial's folder stores them."""
        return vars(self.system) | vars(self.audit)


AUDIT_KEYS: set[str] = set()  # those of every kind of system
for options_class in KINDS.values():
    AUDIT_KEYS.update(options_class.model_fields)
