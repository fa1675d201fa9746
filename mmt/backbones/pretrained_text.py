"""A pretrained translator's own tokeniser, behind our `Codec` interface.

A codec turns text into ids and back. This one lets batching, search and rewards treat a model from
the Hugging Face hub like any other, although it reads raw text and has its own special ids. It
overrides the methods of `Codec` in `mmt/data/vocabulary.py`. A *hidden word* is a source word that
an experiment has replaced by `MASK`, so that the model needs the image.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self

from mmt.backbones.pretrained_languages import Direction
from mmt.data.masking import MASK
from mmt.data.vocabulary import Codec, Segmenter, Specials, Vocabulary
from mmt.support import hub

WORD_START = "▁"  # SentencePiece puts it before the first piece of each word
T5_MASK = "<extra_id_0>"
Side = Literal["text", "text_target"]  # the tokeniser's arguments for a source and a target


class ConfigAndTokenizer(NamedTuple):
    """transformers' own two objects, which are all of a model but its weights."""

    config: Any
    tokenizer: Any


class Frame(NamedTuple):
    """The ids around each source sentence, such as a prompt, a language token and the end."""

    before: list[int]
    after: list[int]


@lru_cache(4)
def loaded(name: str, revision: str, codes: tuple[str, ...] = ()) -> ConfigAndTokenizer:
    """Load a model's config and its tokeniser, which is set to any language `codes`."""
    pinned = hub.at_revision(name, revision)
    languages: dict[str, Any] = dict(zip(("src_lang", "tgt_lang"), codes, strict=False))
    config = hub.load("AutoConfig", name, **pinned)
    tokenizer = hub.load("AutoTokenizer", name, **pinned, **languages)
    return ConfigAndTokenizer(config, tokenizer)


@dataclass(frozen=True)
class HubCodec(Codec):
    """The codec of one revision of a model, for one direction of translation."""

    name: str
    revision: str
    direction: Direction
    is_raw = True

    @classmethod
    def of(cls, name: str, revision: str, direction: Direction) -> Self:
        """Build the codec, with one token for each row of the model's embedding."""
        config, tokenizer = loaded(name, revision, direction.codes)
        known = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        tokens = [str(token) for token in known[: config.vocab_size]]
        spare_rows = config.vocab_size - len(tokens)  # which no token of the tokeniser has
        vocabulary = Vocabulary(tokens + [""] * spare_rows)
        return cls(Segmenter(), vocabulary, vocabulary, name, revision, direction)

    @cached_property
    def _config(self) -> Any:
        return loaded(self.name, self.revision, self.direction.codes).config

    @cached_property
    def _tokenizer(self) -> Any:
        return loaded(self.name, self.revision, self.direction.codes).tokenizer

    @property
    def most_tokens(self) -> int | None:
        """The longest sentence that the model has positions for. T5 has no such limit."""
        return getattr(self._config, "max_position_embeddings", None)

    @cached_property
    def specials(self) -> Specials:
        """The model's special ids, read off how its tokeniser frames an empty target.

        A forced language token counts as the decoder's start, so that no score includes it. Any ids
        before that start are the `lead`.
        """
        tokenizer = self._tokenizer
        empty_target = tokenizer(text_target="")["input_ids"]
        end_place = empty_target.index(tokenizer.eos_token_id)
        # mBART puts the language after the end, and starts its decoder with that token alone.
        opening = empty_target[end_place + 1 :]
        if not opening:
            opening = [self._config.decoder_start_token_id, *empty_target[:end_place]]
        *lead, start = opening
        pad = tokenizer.pad_token_id
        return Specials(pad, start, tokenizer.eos_token_id, (pad,), tuple(lead))

    def _ids(self, text: str, side: Side) -> list[int]:
        """Tokenise text without special ids. A literal </s> must not end the sentence."""
        tokenizer = self._tokenizer
        reserved = (self.specials.pad, self.specials.end)
        ids = tokenizer(**{side: text}, add_special_tokens=False)["input_ids"]
        return [tokenizer.unk_token_id if token in reserved else token for token in ids]

    def _source_ids(self, text: str) -> list[int]:
        """Tokenise a source without special ids, and with the model's own mark for hidden words."""
        return self._ids(text.replace(MASK, self._mask_token), "text")

    @cached_property
    def _mask_token(self) -> str:
        """The token that stands for a hidden word: the model's own mask, or else its unknown."""
        vocabulary = self._tokenizer.get_vocab()
        for token in (MASK, T5_MASK):
            if token in vocabulary:
                return token
        return self._tokenizer.unk_token

    @cached_property
    def _frame(self) -> Frame:
        """The ids around a source, read off how the tokeniser frames an empty one."""
        empty_source = self._tokenizer("")["input_ids"]
        end_place = empty_source.index(self.specials.end)
        prefix = self._ids(self.direction.prefix.strip(), "text")
        return Frame(before=empty_source[:end_place] + prefix, after=empty_source[end_place:])

    def encode_source(self, sentence: str) -> list[int]:
        """Return a source's ids, inside the prompt and special tokens that the model expects."""
        return [*self._frame.before, *self._source_ids(sentence), *self._frame.after]

    def encode_target(self, sentence: str) -> list[int]:
        return [*self._ids(sentence, "text_target"), self.specials.end]

    def has_unknown(self, sentence: str, side: int) -> bool:
        """Say whether a source (side 0) or target sentence has a part that no id stands for."""
        ids = self._ids(sentence, "text_target" if side else "text")
        return self._tokenizer.unk_token_id in ids

    def word_of_token(self, sentence: str) -> list[int]:
        """Return, for each id of `encode_source`, its word's number. The frame's ids get -1.

        Whatever is known of a word, such as its links to objects, reaches its subwords by this.
        """
        word_numbers = []
        for word_number, word in enumerate(sentence.split()):
            word_numbers += [word_number] * len(self._source_ids(word))
        # Word by word, a tokeniser may give a few ids more or fewer than for the whole sentence.
        count = len(self._source_ids(sentence))
        word_numbers = word_numbers[:count] + [-1] * (count - len(word_numbers))
        return [-1] * len(self._frame.before) + word_numbers + [-1] * len(self._frame.after)

    def words(self, ids: list[int]) -> dict[int, str]:
        """Return the target's words, each under the position of the token that completes it.

        Reinforcement learning needs the positions, to credit a word's reward to a token.
        """
        pieces = [self.target.tokens[token] for token in ids if token != self.specials.end]
        words = {}
        word = ""
        for position, piece in enumerate(pieces):
            word += piece.removeprefix(WORD_START)
            is_last = position + 1 == len(pieces)
            if word and (is_last or pieces[position + 1].startswith(WORD_START)):
                words[position] = word
                word = ""
        return words

    def decode(self, ids: list[int]) -> str:
        """Turn ids into one line of text, skipping any of the embedding's spare rows."""
        known = [token for token in ids if self.target.tokens[token]]
        text = self._tokenizer.decode(known, skip_special_tokens=True)
        return " ".join(text.split())

    def to_json(self) -> dict[str, Any]:
        """Return what a saved model needs to load this tokeniser again. No vocabulary is saved."""
        return {
            "model": self.name,
            "revision": self.revision,
            "prefix": self.direction.prefix,
            "codes": self.direction.codes,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        direction = Direction(stored["prefix"], tuple(stored["codes"]))
        return cls.of(stored["model"], stored["revision"], direction)
