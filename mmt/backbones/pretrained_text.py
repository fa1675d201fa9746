"""A pretrained translator's text: its tokeniser, and how it is told the languages."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple, Self

import langcodes
from langcodes.registry_parser import parse_registry

from mmt.data.masking import MASK
from mmt.data.vocabulary import Codec, Segmenter, Specials, Vocabulary
from mmt.errors import InputError
from mmt.support import hub

LANGUAGE_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")


class Direction(NamedTuple):
    prefix: str = ""  # of each source sentence
    codes: tuple[str, ...] = ()  # the tokeniser's own for the two languages


def direction(name: str, config: Any, tokenizer: Any, pair: str, given: Direction) -> Direction:
    """`given` is what the user has set, which always counts."""
    source, target = pair.split("-")
    if config.model_type in ("mbart", "m2m_100"):
        codes = getattr(tokenizer, "lang_code_to_id", None)
        known = set(codes or filter(LANGUAGE_TOKEN.fullmatch, tokenizer.get_vocab()))
        wanted = given.codes or (source, target)
        return given._replace(codes=tuple(_code(name, language, known) for language in wanted))
    if given.codes:
        raise InputError(f"'{name}' has no language tokens, so language_codes cannot apply.")
    if config.model_type == "marian":
        return given if given.prefix else Direction(_marian_prefix(name, tokenizer, source, target))
    tasks = getattr(config, "task_specific_params", None) or {}
    if prefix := given.prefix or tasks.get(f"translation_{source}_to_{target}", {}).get("prefix"):
        return Direction(prefix)
    pairs = [
        task.removeprefix("translation_").replace("_to_", "-") for task in tasks if "_to_" in task
    ]
    raise InputError(
        f"'{name}' does not know {pair}. It has prompts for {', '.join(pairs) or 'no pair'}. To "
        "teach it another, give the words that ask for it as task_prefix."
    )


def _code(name: str, language: str, known: set[str]) -> str:
    found = _matching(language, known)
    if len(found) == 1:
        return found[0]
    listed = found or sorted(known)
    raise InputError(
        f"'{name}' has {'several codes for' if found else 'no code for'} '{language}'. Give both "
        f"languages as language_codes=SOURCE-TARGET, from {', '.join(listed[:60]) or 'none'}"
        f"{' and more' * (len(listed) > 60)}."
    )


def _marian_prefix(name: str, tokenizer: Any, source: str, target: str) -> str:
    """A model for a group of languages names the group, and has a token for each target."""
    own = tokenizer.source_lang or source, tokenizer.target_lang or target
    codes = {token[2:-2] for token in tokenizer.get_vocab() if re.fullmatch(">>.+<<", token)}
    knows_source = _is_group(own[0]) or _matching(source, own[0].split("+"))
    if knows_source and len(chosen := _matching(target, codes)) == 1:
        return f">>{chosen[0]}<< "
    if knows_source and not codes and _matching(target, [own[1]]):
        return ""
    if knows_source and codes:
        listed = " ".join(f">>{code}<<" for code in (chosen or sorted(codes))[:60])
        raise InputError(
            f"'{name}' needs a token for its target, and has no single one for '{target}'. Give "
            f"one as task_prefix, from {listed}."
        )
    raise InputError(f"'{name}' translates {'-'.join(own)}, not {source}-{target}.")


def _matching(language: str, codes: Iterable[str]) -> list[str]:
    """The codes that stand for a language: as it is written, or else in its usual script."""
    codes, wanted = sorted(codes), _standard(language)
    if exact := [code for code in codes if code.lower() == language.lower()]:
        return exact
    found = [code for code in codes if _standard(code)[0] == wanted[0]]
    found = [code for code in found if _standard(code) == wanted] or found
    # Of cmn and cmn_Hans, a model has learned from the one that names its script.
    return [code for code in found if "_" in code] or found


@cache
def _standard(code: str) -> tuple[str | None, str | None]:
    """The language and script, the same for de, deu, ger, de_DE and deu_Latn."""
    try:
        language = langcodes.Language.get(code).prefer_macrolanguage()
    except ValueError:
        return code, None
    return language.language, language.maximize().script


def _is_group(code: str) -> bool:
    """Such as gem, mul or ROMANCE."""
    entries = (entry for entry in parse_registry() if entry.get("Scope") == "collection")
    return code == "mul" or code.isupper() or any(entry["Subtag"] == code for entry in entries)


WORD_START = "▁"


@lru_cache(4)
def loaded(name: str, revision: str, codes: tuple[str, ...] = ()) -> tuple[Any, Any]:
    """A model's config and tokeniser."""
    languages: dict[str, Any] = dict(zip(("src_lang", "tgt_lang"), codes, strict=False))
    pinned = hub.at_revision(name, revision)
    return hub.load("AutoConfig", name, **pinned), hub.load(
        "AutoTokenizer", name, **pinned, **languages
    )


@dataclass(frozen=True)
class HubCodec(Codec):
    name: str
    revision: str
    direction: Direction
    is_raw = True

    @classmethod
    def of(cls, name: str, revision: str, direction: Direction) -> Self:
        config, tokenizer = loaded(name, revision, direction.codes)
        known = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        tokens = Vocabulary([*map(str, known), *[""] * config.vocab_size][: config.vocab_size])
        return cls(Segmenter(), tokens, tokens, name, revision, direction)

    @cached_property
    def _config(self) -> Any:
        return loaded(self.name, self.revision, self.direction.codes)[0]

    @cached_property
    def _tokenizer(self) -> Any:
        return loaded(self.name, self.revision, self.direction.codes)[1]

    @property
    def most_tokens(self) -> int | None:
        return getattr(self._config, "max_position_embeddings", None)

    @cached_property
    def specials(self) -> Specials:
        """A forced language token is the decoder's start, so that no score includes it."""
        config, tokenizer = self._config, self._tokenizer
        empty = tokenizer(text_target="")["input_ids"]
        place = empty.index(tokenizer.eos_token_id)
        first = empty[place + 1 :] or [config.decoder_start_token_id, *empty[:place]]
        pad = tokenizer.pad_token_id
        return Specials(pad, first[-1], tokenizer.eos_token_id, (pad,), tuple(first[:-1]))

    def _ids(self, text: str, side: str) -> list[int]:
        """Without any special ids. A literal </s> is text, and must not end the sentence."""
        tokenizer, ours = self._tokenizer, (self.specials.pad, self.specials.end)
        ids = tokenizer(**{side: text}, add_special_tokens=False)["input_ids"]
        return [tokenizer.unk_token_id if token in ours else token for token in ids]

    def _source_ids(self, text: str) -> list[int]:
        return self._ids(text.replace(MASK, self._mask), "text")

    @cached_property
    def _mask(self) -> str:
        tokenizer = self._tokenizer
        known = (token for token in (MASK, "<extra_id_0>") if token in tokenizer.get_vocab())
        return next(known, tokenizer.unk_token)

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The ids before and after each source sentence."""
        empty = self._tokenizer("")["input_ids"]
        place = empty.index(self.specials.end)
        return empty[:place] + self._ids(self.direction.prefix.strip(), "text"), empty[place:]

    def encode_source(self, sentence: str) -> list[int]:
        return [*self._frame[0], *self._source_ids(sentence), *self._frame[1]]

    def encode_target(self, sentence: str) -> list[int]:
        return [*self._ids(sentence, "text_target"), self.specials.end]

    def has_unknown(self, sentence: str, side: int) -> bool:
        return self._tokenizer.unk_token_id in self._ids(sentence, ("text", "text_target")[side])

    def word_of_token(self, sentence: str) -> list[int]:
        words, count = enumerate(sentence.split()), len(self._source_ids(sentence))
        places = [place for place, word in words for _ in self._source_ids(word)] + [-1] * count
        return [-1] * len(self._frame[0]) + places[:count] + [-1] * len(self._frame[1])

    def words(self, ids: list[int]) -> dict[int, str]:
        tokens = [self.target.tokens[number] for number in ids if number != self.specials.end]
        words, word = {}, ""
        for position, (token, following) in enumerate(
            zip(tokens, [*tokens[1:], WORD_START], strict=False)
        ):
            word += token.removeprefix(WORD_START)
            if word and following.startswith(WORD_START):
                words[position], word = word, ""
        return words

    def decode(self, ids: list[int]) -> str:
        known = [
            number for number in ids if self.target.tokens[number]
        ]  # a model may have spare rows
        return " ".join(self._tokenizer.decode(known, skip_special_tokens=True).split())

    def to_json(self) -> dict[str, Any]:
        return {"model": self.name, "revision": self.revision, **self.direction._asdict()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        direction = Direction(stored["prefix"], tuple(stored["codes"]))
        return cls.of(stored["model"], stored["revision"], direction)
