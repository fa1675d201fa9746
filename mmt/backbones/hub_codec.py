"""A pretrained translator's own tokeniser, as a codec of raw text."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from mmt.backbones.hub_languages import Direction
from mmt.data.masking import MASK
from mmt.data.subwords import Segmenter
from mmt.data.vocabulary import Codec, Specials, Vocabulary
from mmt.support import hub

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
        return [tokenizer.unk_token_id if each in ours else each for each in ids]

    def _source_ids(self, text: str) -> list[int]:
        return self._ids(text.replace(MASK, self._mask), "text")

    @cached_property
    def _mask(self) -> str:
        tokenizer = self._tokenizer
        known = (each for each in (MASK, "<extra_id_0>") if each in tokenizer.get_vocab())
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
        tokens = [self.target.tokens[each] for each in ids if each != self.specials.end]
        words, word = {}, ""
        for position, (token, following) in enumerate(
            zip(tokens, [*tokens[1:], WORD_START], strict=False)
        ):
            word += token.removeprefix(WORD_START)
            if word and following.startswith(WORD_START):
                words[position], word = word, ""
        return words

    def decode(self, ids: list[int]) -> str:
        known = [each for each in ids if self.target.tokens[each]]  # a model may have spare rows
        return " ".join(self._tokenizer.decode(known, skip_special_tokens=True).split())

    def to_json(self) -> dict[str, Any]:
        return {"model": self.name, "revision": self.revision, **self.direction._asdict()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        direction = Direction(stored["prefix"], tuple(stored["codes"]))
        return cls.of(stored["model"], stored["revision"], direction)
