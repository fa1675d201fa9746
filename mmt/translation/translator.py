"""A model with all that it needs to read text and images. Its folder can be moved anywhere."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from mmt.backbones import backbone_of
from mmt.config import Config, Decoding
from mmt.data.batching import Examples
from mmt.data.marks import in_words
from mmt.data.masking import Mask
from mmt.data.raw_text import bare_words
from mmt.data.text import composed
from mmt.data.text_forms import Form, detokenized_if_tokens
from mmt.data.tokenizing import detokenize, lower_case, split_characters, tokenize_cased
from mmt.data.vocabulary import Codec
from mmt.errors import InputError, damaged, describe
from mmt.model.network import Model, Sizes
from mmt.model.search import Hypothesis
from mmt.plugins.blame import unexpected
from mmt.support.console import say, track
from mmt.support.files import read_versioned, replacing, write_json
from mmt.support.weights import read_weights, write_weights
from mmt.translation.model_folder import (
    FORMAT,
    REMEDY,
    Description,
    Detector,
    restore_saved,
    save_code,
    sizes_in,
)
from mmt.vision.banks import Bank, noise
from mmt.vision.classes import name_of
from mmt.vision.objects import nothing_detected
from mmt.vision.sources import Normalizer, parse_features
from mmt.vision.stored import rows_first

SEARCH_TOKENS = {"cpu": 2**15, "cuda": 2**18}  # source tokens x beam in one batch
MAX_REGION_VALUES = 2**26  # in one batch
MAX_SUBWORDS = 2000  # of one sentence
SPARE_POSITIONS = 8  # for special tokens, an image's, and padding to a multiple


class TooManySubwords(InputError):
    def __init__(self, row: int, most: int = MAX_SUBWORDS) -> None:
        super().__init__(row, most)
        self.row = row
        self.cause = f"past the limit of {most:,} subwords a sentence. Give one sentence a line."

    def __str__(self) -> str:
        return f"Sentence {self.row + 1}: {self.cause}"


@dataclass(frozen=True)
class Translator:
    config: Config
    codec: Codec
    mask: Mask
    model: Model
    feature_shape: tuple[int, ...]  # of one image; empty for a text-only model
    normalizer: Normalizer
    characters: tuple[str, ...] = ()  # the languages that are split into characters
    origin: dict[str, str] | None = None  # of its features, if `mmt features` made them
    cased: bool = False  # it reads and writes raw text, with its case
    joins_subwords: bool = False  # it learned from words, so marks such as @@ are not text
    detector: Detector | None = None  # of its objects, if `mmt features` found them

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def needs_images(self) -> bool:
        return self.model.fusion.own_image == "always" and self.model.fusion.reads is not None

    @property
    def needs_objects(self) -> bool:
        return self.model.fusion.reads == "objects" or self.model.fusion.reads_classes

    @property
    def most_subwords(self) -> int:
        positions = self.codec.most_tokens
        return min(MAX_SUBWORDS, positions - SPARE_POSITIONS) if positions else MAX_SUBWORDS

    @cached_property
    def _forms(self) -> tuple[Form, Form]:
        """Of the source and the target that it was trained on."""
        source, target = self.codec.source.tokens, self.codec.target.tokens
        return Form.of_vocabulary(source), Form.of_vocabulary(target)

    def prepared(self, sentence: str, side: int, raw: bool) -> str:
        """A source (side 0) or target sentence in the form of the training text.

        Each is judged by itself: one that is plainly raw is taken as such without `raw`, and one
        that is plainly tokenised is not tokenised again.
        """
        language = self.config.system.pair.split("-")[side]
        sentence = composed(" ".join(sentence.split()))
        sentence = in_words(sentence) if self.joins_subwords else sentence
        if self.codec.is_raw:
            return detokenized_if_tokens(sentence, language)
        if language in self.characters:
            return split_characters(sentence)
        if self.cased:
            return tokenize_cased(detokenized_if_tokens(sentence, language), language)
        form = self._forms[side]
        if not (raw or (form.tokenized and form.is_broken_by(sentence))):
            return sentence
        sentence = detokenized_if_tokens(sentence, language)
        sentence = lower_case(sentence, language) if form.lower_case else sentence
        return form.tokenize(sentence, language) if form.tokenized else sentence

    def written(self, tokens: list[int], raw: bool) -> str:
        text = self.codec.decode(tokens)
        return self.detokenized(text) if raw or self.cased else text

    def detokenized(self, text: str) -> str:
        language = self.config.system.pair.split("-")[1]
        if self.codec.is_raw:
            return text
        if self.cased and language in self.characters:
            return text.replace(" ", "")
        return detokenize(text, language)

    def check_subwords(self, sentences: list[str], side: int = 0) -> None:
        """Of tokenised sentences. One long word can be thousands of subwords."""
        encode = self.codec.encode_target if side else self.codec.encode_source
        most, framing = self.most_subwords, len(encode(""))
        for row, sentence in enumerate(sentences):
            # A subword has at least a character, and at most the four tokens of its bytes.
            if 4 * len(sentence) + framing > most and len(encode(sentence)) - 1 > most:
                raise TooManySubwords(row, most)

    def checked_images(self, given: np.ndarray | Bank | None, sentences: int) -> Bank | None:
        """A user's features, if the model reads any. One trained on noise needs none."""
        if not self.needs_images or self.config.images is None:
            return None
        shape = (sentences, *self.feature_shape)
        if given is None and parse_features(self.config.images.features)[0] == "noise":
            return self._own_noise(sentences)
        if given is None:
            raise InputError(
                f"The model reads each sentence's image. Give features of shape "
                f"{self.feature_shape} for each (--features), or photos (--images)."
            )
        bank = given if isinstance(given, Bank) else Bank.of(_numbers(given, len(shape)))
        if self.needs_objects and not (bank.classes or "links" in bank.own):
            raise InputError(
                "The model reads detected objects with their classes. Give the -objects.npy file "
                "of `mmt features --network detr` (--objects), or photos (--images)."
            )
        if self.model.fusion.reads == "objects" and len(bank.shape) == len(shape):
            shape = (sentences, bank.shape[1], shape[2])  # any number of objects will do
        if bank.shape != shape:
            raise InputError(f"The model needs features of shape {shape}, not {bank.shape}.")
        return _finite(bank)

    def _own_noise(self, sentences: int) -> Bank:
        bank = noise([""], self.feature_shape, self.config.system.seed)
        if self.needs_objects:
            say("No objects are given, so this model translates as if none had been detected.")
            bank = nothing_detected(bank, self.model.fusion.reads == "objects")
        return bank.taken(np.zeros(sentences, int))

    def _class_tokens(self, images: Bank) -> np.ndarray:
        """(N, R, classes, subwords): the source ids of each class's name, padded with -1."""
        codec, names = self.codec, []
        for name in map(name_of, images.classes):
            tokens = zip(codec.encode_source(name), codec.word_of_token(name), strict=True)
            names.append([token for token, word in tokens if word >= 0])
        longest = max(1, *map(len, names))
        table = np.array([ids + [-1] * (longest - len(ids)) for ids in names], np.int32)
        return table[images.parts["labels"]]

    def examples(
        self, source: list[str], target: list[str] | None = None, images: Bank | None = None
    ) -> Examples:
        """From tokenised sentences, and one row of features for each."""
        if images is not None:
            images = images.mapped(self.normalizer)
        source = [self.mask.apply(sentence) for sentence in source]
        fusion = self.model.fusion
        inputs = fusion.inputs([*map(bare_words, source)] if self.codec.is_raw else source, images)
        for values in inputs.values() if isinstance(inputs, dict) else [inputs]:
            is_rows = isinstance(inputs, dict) and not isinstance(values, torch.Tensor)
            if not is_rows or getattr(values, "shape", ())[:1] != (len(source),):
                expected = (
                    f"a dict of NumPy arrays, each with a row for all {len(source)} sentences"
                )
                raise unexpected(fusion, "inputs", expected, values)
        if fusion.reads_classes and images is not None:
            inputs = inputs | {"class_tokens": self._class_tokens(images)}
        words = {"word": list(map(self.codec.word_of_token, source))} if fusion.reads_words else {}
        return Examples(
            [self.codec.encode_source(sentence) for sentence in source],
            None if target is None else [self.codec.encode_target(text) for text in target],
            inputs,
            self.device,
            self.codec.specials,
            words,
        )

    def batches(self, examples: Examples, tokens: int) -> list[np.ndarray]:
        """For evaluation, where regional features limit the sentences too."""
        return examples.plan(tokens, max(1, MAX_REGION_VALUES // int(np.prod(self.feature_shape))))

    def search(
        self, examples: Examples, decoding: Decoding | None = None
    ) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, best first, in the order of the sentences."""
        decoding = decoding or self.config.decoding
        self.model.eval()
        found: dict[int, list[Hypothesis]] = {}
        tokens = int(SEARCH_TOKENS[self.device.type] * self.model.backbone.search_share)
        longest = self.codec.most_tokens and self.most_subwords
        batches = self.batches(examples, max(1, tokens // decoding.beam))
        for rows in track(batches, "Translating batches"):
            hypotheses = self.model.translate(examples.batch(rows), decoding, longest)
            found.update(zip(rows.tolist(), hypotheses, strict=True))
        return [found[row] for row in range(len(examples))]

    def best(self, examples: Examples, decoding: Decoding | None = None) -> list[str]:
        return [self.codec.decode(found[0].tokens) for found in self.search(examples, decoding)]

    def translate(self, source: list[str], images: Bank | None) -> list[str]:
        """The best translation of each tokenised sentence, in tokens."""
        return self.best(self.examples(source, None, images))

    def as_stored(self, translations: list[str]) -> list[str]:
        """Translations as a trial stores and scores them: detokenised, for a cased corpus."""
        return list(map(self.detokenized, translations)) if self.cased else translations

    def save(self, folder: Path) -> None:
        with replacing(folder) as temporary:
            moments = [self.normalizer.mean, self.normalizer.deviation]
            description = {
                "format": FORMAT,
                "config": save_code(self.config, temporary),
                "mask": self.mask.to_json(),
                "feature_shape": self.feature_shape,
                "moments": [values.tolist() for values in moments if values is not None],
                "characters": self.characters,
                "origin": self.origin,
                "cased": self.cased,
                "joins_subwords": self.joins_subwords,
                "detector": self.detector and self.detector.model_dump(),
            }
            write_json(temporary / "vocabulary.json", {"format": FORMAT} | self.codec.to_json())
            write_weights(temporary / "weights.safetensors", self.model.weights())
            if (prepared := self.model.prepared) is not None:
                self.model.fusion.save_prepared(prepared, self.config.fusion, temporary)
            write_json(temporary / "model.json", description | {"sizes": sizes_in(temporary)})

    @classmethod
    def load(
        cls,
        folder: Path,
        device: torch.device,
        trust_code: bool = False,
        config: Config | None = None,
    ) -> Self:
        """`folder` is a model's, or that of the trial which holds it.

        A caller that has the trial's `config` passes it, and then no code is read from the folder.
        """
        folder = folder / "model" if (folder / "model").is_dir() else folder
        stored = Description.read(folder)
        config = config or restore_saved(stored.config, folder, trust_code)
        codec, shape = _read_codec(folder / "vocabulary.json", config), stored.feature_shape
        with torch.random.fork_rng([]):
            model = Model(config, Sizes.of(codec, shape), codec.specials)
            model.use_prepared(
                model.fusion.load_prepared(config.fusion, folder, device, trust_code)
            )
        _load_weights(folder / "weights.safetensors", model)
        moments = (np.array(values, np.float32) for values in stored.moments)
        normalizer = Normalizer(config.images.feature_norm if config.images else "none", *moments)
        mask = Mask(stored.mask[0], frozenset(stored.mask[1]), codec.is_raw, *stored.mask[2:])
        model = model.to(device).eval()
        parts = config, codec, mask, model, shape, normalizer, stored.characters, stored.origin
        return cls(*parts, stored.cased, stored.joins_subwords, stored.detector)


def _read_codec(path: Path, config: Config) -> Codec:
    try:
        return backbone_of(config).kind.codec.from_json(read_versioned(path, FORMAT, REMEDY))
    except KeyError as error:
        if "backbone" in config.plug_ins:  # the fault may be in its own codec
            raise
        raise damaged(path, f"It lacks {error}. {REMEDY}") from None


def _load_weights(path: Path, model: Model) -> None:
    weights = read_weights(path)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the model that its folder describes. {REMEDY}\n{describe(error)}"
        ) from None


def _numbers(given: Any, axes: int) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        raise InputError("Features must be numbers, in rows of one length.") from None
    is_pooled = axes == 2 and values.ndim == 4 and rows_first(values).shape[1] == 1
    return rows_first(values)[:, 0] if is_pooled else rows_first(values)


def _finite(bank: Bank) -> Bank:
    def read(rows: np.ndarray) -> np.ndarray:
        values = bank[rows]
        finite = np.isfinite(values.reshape(len(rows), -1)).all(1)
        if not finite.all():
            raise InputError(f"The features of sentence {rows[~finite].min() + 1} are not finite.")
        return values

    return replace(bank, read=read)
