"""The keys of a trial that trains nothing: `audit` names a system that is taken as it comes."""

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
    Config,
    Count,
    Decoding,
    Limit,
    Options,
    Positive,
    Rate,
    System,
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
    card_share: ClassVar[float] = 1
    phrase: ClassVar[str] = "the program"  # before its label, in a report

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
        pattern_in(named)
        return named

    def without_effect(self, given: Any) -> set[str]:
        return {"seed"}

    @property
    def deciding(self) -> tuple[str, ...]:
        """The keys that change its answers."""
        return ()

    @property
    def reading(self) -> dict[str, Any]:
        """The keys that change how its answers are read, where they are set."""
        keys = ("audit_extract", "audit_as_is")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @property
    def label(self) -> str:
        """Its name in tables."""
        return Path(self.audit).name


class OwnModel(Audit):
    card_share, phrase = 0.25, "the trained model"

    trust_code: bool = key(False, TRUST)

    @property
    def label(self) -> str:
        path = Path(self.audit)
        return path.parent.name if path.name == "model" else path.name


class Program(Audit):
    audit_batch: Positive = key(32, "How many sentences it is given at once.")


class Prompted(Audit):
    audit_prompt: str = key(
        PROMPT, "What it is asked, with {source} and perhaps {source_language}, {target_language}."
    )
    reply_tokens: Annotated[int, Field(gt=0, le=100_000)] = key(
        128, "The most tokens that a reply may have."
    )

    @field_validator("audit_prompt")
    @classmethod
    def _has_its_placeholders(cls, prompt: str) -> str:
        found = set(PLACEHOLDER.findall(prompt))
        if "source" not in found or found - {*PLACEHOLDERS}:
            raise ValueError(
                "it needs {source}, and may have only {source_language} and {target_language} too"
            )
        return prompt


class HubModel(Prompted):
    phrase = "the vision-language model"

    audit_batch: Positive = key(32, "How many sentences it is given at once.")
    image_tiles: bool = key(False, "Let a model that can do so cut each photo into tiles. Slower.")
    trust_code: bool = key(False, TRUST)

    @property
    def deciding(self) -> tuple[str, ...]:
        return "audit_prompt", "reply_tokens", "image_tiles"


class Server(Prompted):
    card_share, phrase = 0, "the served chat model"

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
        fields = json.loads(text or "{}")
        if not isinstance(fields, dict) or fields.keys() & {"messages", "model", "stream"}:
            raise ValueError("it must be a JSON object, without messages, model or stream")
        return json.dumps(fields, sort_keys=True) if fields else ""

    @property
    def deciding(self) -> tuple[str, ...]:
        keys = ("audit", "served_model", "audit_prompt", "reply_tokens")
        return (*keys, "request_fields") if self.request_fields else keys

    @property
    def label(self) -> str:
        return self.served_model


KINDS: dict[str, type[Audit]] = {
    "MODEL": OwnModel,
    "FILE.py": Program,
    "hf:NAME": HubModel,
    "ADDRESS": Server,
}


def kind_and_name(value: str) -> tuple[type[Audit], str]:
    """The name is canonical, with any path absolute."""
    value = value.strip()
    if value.lower().startswith(("http://", "https://")):
        base, mark, query = value.partition("?")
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
        return Server, base.rstrip("/").removesuffix("/chat/completions") + mark + query
    if value.lower().startswith("hf:"):
        folder = Path(value[3:]).expanduser()
        return HubModel, f"hf:{folder.resolve() if value[3:] and folder.is_dir() else value[3:]}"
    return Program if value.endswith(".py") else OwnModel, str(Path(value).expanduser().resolve())


class Task(Options):
    """The keys that an audit shares with a trial that trains."""

    pair: Annotated[str, System.model_fields["pair"]] = "en-de"
    mask: str = "none"
    seed: Count = 1
    audit_shuffles: Annotated[int, Decoding.model_fields["audit_shuffles"]] = 3


@dataclass(frozen=True)
class AuditConfig:
    """A resolved audit."""

    system: Task
    audit: Audit
    images: ClassVar[None] = None  # it takes no features, so it has no controls
    plug_ins: ClassVar[Mapping[str, Component[Any]]] = {}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "AuditConfig":
        kind, name = kind_and_name(str(given["audit"]))
        photos = given.get("audit_photos") and Path(given["audit_photos"]).expanduser().resolve()
        values = {**given, "audit": name, "audit_photos": str(photos or "")}
        values["mask"] = canonical_mask(section(Task, values).mask)
        config = cls(section(Task, values), section(kind, values))
        if not config.system.audit_shuffles:
            raise InputError("An audit needs wrong images, so audit_shuffles must be at least 1.")
        return config

    @property
    def labels(self) -> dict[str, str]:
        return {"audit": self.audit.label, "served_model": ""}

    def sections(self) -> list[Options]:
        return [self.system, self.audit]

    def flat(self) -> dict[str, Any]:
        return vars(self.system) | vars(self.audit)


TrialConfig = Config | AuditConfig
AUDIT_KEYS = {key for options in KINDS.values() for key in options.model_fields}
