"""`Translator`: a network together with all that it needs in order to read text and images.

That is its codec, which turns text into token ids and back; the mask that hides source words; and
the normaliser of its image features. Training, scoring and `mmt translate` all go through a
translator. It is saved as a folder that can be moved anywhere.

The network is a *backbone*, which is an encoder-decoder, with a *fusion*, which brings in the
image. A *bank* holds a row of image features for each sentence. *Raw* text is ordinary text, which
is not tokenised. A *trial* is one training run, and a *plug-in* is a part that a user wrote.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from mmt.backbones import backbone_of
from mmt.config import Config, Decoding
from mmt.data.batching import Examples, Rows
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
    DetectorRecord,
    ModelDescription,
    restore_saved,
    save_code,
    sizes_in,
)
from mmt.vision.banks import Bank, noise
from mmt.vision.classes import name_of
from mmt.vision.objects import nothing_detected
from mmt.vision.sources import Normalizer, parse_features
from mmt.vision.stored import rows_first

SOURCE = 0  # the two sides of a language pair
TARGET = 1
SEARCH_TOKENS = {"cpu": 2**15, "cuda": 2**18}  # source tokens times the beam, in one batch
MAX_REGION_VALUES = 2**26  # numbers of image features in one batch
MAX_SUBWORDS = 2000  # of one sentence
SPARE_POSITIONS = 8  # for special tokens, an image's, and padding to a multiple
MOST_TOKENS_OF_A_CHARACTER = 4  # one for each of its bytes in UTF-8
NO_TOKEN = -1  # pads the name of an object's class


class TooManySubwords(InputError):
    """A sentence is too long to translate. A caller that knows its file can name the line."""

    def __init__(self, row: int, most: int = MAX_SUBWORDS) -> None:
        super().__init__(row, most)
        self.row = row
        self.cause = f"past the limit of {most:,} subwords a sentence. Give one sentence a line."

    def __str__(self) -> str:
        return f"Sentence {self.row + 1}: {self.cause}"


@dataclass(frozen=True)
class Translator:
    """A model, and how text and image features become its input and its output becomes text."""

    config: Config
    codec: Codec
    mask: Mask
    model: Model
    feature_shape: tuple[int, ...]  # of one image. It is empty for a text-only model
    normalizer: Normalizer
    characters: tuple[str, ...] = ()  # the languages that are split into characters
    origin: dict[str, str] | None = None  # the network of its features, if `mmt features` made them
    cased: bool = False  # its corpus was raw text, so it reads and writes that, with its case
    joins_subwords: bool = False  # it learned from words, so marks such as @@ are not text
    detector: DetectorRecord | None = None  # of its objects, if `mmt features` found them

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def needs_images(self) -> bool:
        """Whether it must be given each sentence's image to translate, and not only to train."""
        return self.model.fusion.own_image == "always" and self.model.fusion.reads is not None

    @property
    def needs_objects(self) -> bool:
        """Whether it reads detected objects: their features, or the names of their classes."""
        return self.model.fusion.reads == "objects" or self.model.fusion.reads_classes

    @property
    def most_subwords(self) -> int:
        """The length of the longest sentence that it takes. A pretrained model may have a limit."""
        positions = self.codec.most_tokens
        if not positions:
            return MAX_SUBWORDS
        return min(MAX_SUBWORDS, positions - SPARE_POSITIONS)

    # Text

    def _language(self, side: int) -> str:
        return self.config.system.pair.split("-")[side]

    @cached_property
    def _forms(self) -> tuple[Form, Form]:
        """How its source and target text were cased and tokenised, as its vocabularies show."""
        source = Form.of_vocabulary(self.codec.source.tokens)
        target = Form.of_vocabulary(self.codec.target.tokens)
        return source, target

    def prepared(self, sentence: str, side: int, raw: bool) -> str:
        """Bring a user's `SOURCE` or `TARGET` sentence into the form of the training text.

        `raw` says that the user's text is not tokenised. Each sentence is also judged by itself:
        one that is plainly raw is taken as such, and a tokenised one is not tokenised again.
        """
        language = self._language(side)
        sentence = composed(" ".join(sentence.split()))
        if self.joins_subwords:
            sentence = in_words(sentence)
        if self.codec.is_raw:
            return detokenized_if_tokens(sentence, language)
        if language in self.characters:
            return split_characters(sentence)
        if self.cased:
            return tokenize_cased(detokenized_if_tokens(sentence, language), language)

        form = self._forms[side]
        is_raw = raw or (form.tokenized and form.is_broken_by(sentence))
        if not is_raw:
            return sentence
        sentence = detokenized_if_tokens(sentence, language)
        if form.lower_case:
            sentence = lower_case(sentence, language)
        if form.tokenized:
            sentence = form.tokenize(sentence, language)
        return sentence

    def written(self, tokens: list[int], raw: bool) -> str:
        """Turn a translation's token ids into text for a user.

        The text is detokenised if the user's input was `raw`, or if the model's corpus was.
        """
        text = self.codec.decode(tokens)
        return self.detokenized(text) if raw or self.cased else text

    def detokenized(self, text: str) -> str:
        """Turn a tokenised translation into ordinary text."""
        language = self._language(TARGET)
        if self.codec.is_raw:
            return text
        if self.cased and language in self.characters:
            return text.replace(" ", "")
        return detokenize(text, language)

    def as_stored(self, translations: list[str]) -> list[str]:
        """Return translations as a trial stores and scores them: detokenised, for a raw corpus."""
        if not self.cased:
            return translations
        return [self.detokenized(translation) for translation in translations]

    def check_subwords(self, sentences: list[str], side: int = SOURCE) -> None:
        """Refuse a tokenised sentence of too many subwords. One long word can be thousands."""
        encode = self.codec.encode_source if side == SOURCE else self.codec.encode_target
        most = self.most_subwords
        special_tokens = len(encode(""))
        for row, sentence in enumerate(sentences):
            # Encoding is slow, so a sentence that is plainly short enough is spared it.
            upper_bound = MOST_TOKENS_OF_A_CHARACTER * len(sentence) + special_tokens
            if upper_bound <= most:
                continue
            subwords = len(encode(sentence)) - 1  # without the mark of its end
            if subwords > most:
                raise TooManySubwords(row, most)

    # Images

    def checked_images(self, features: np.ndarray | Bank | None, sentences: int) -> Bank | None:
        """Return a user's features for this many sentences, or refuse them if they do not fit.

        Return None if the model reads no image. One that was trained on noise needs no features.
        """
        if not self.needs_images or self.config.images is None:
            return None
        if features is None:
            control, _ = parse_features(self.config.images.features)
            if control == "noise":
                return self._noise_images(sentences)
            raise InputError(
                f"The model reads each sentence's image. Give features of shape "
                f"{self.feature_shape} for each (--features), or photos (--images)."
            )

        shape = (sentences, *self.feature_shape)
        bank = features if isinstance(features, Bank) else Bank.of(_as_array(features, len(shape)))
        has_classes = bank.classes or "links" in bank.own
        if self.needs_objects and not has_classes:
            raise InputError(
                "The model reads detected objects with their classes. Give the -objects.npy file "
                "of `mmt features --network detr` (--objects), or photos (--images)."
            )
        if self.model.fusion.reads == "objects" and len(bank.shape) == len(shape):
            shape = (sentences, bank.shape[1], shape[2])  # Any number of objects will do.
        if bank.shape != shape:
            raise InputError(f"The model needs features of shape {shape}, not {bank.shape}.")
        return _refusing_non_finite(bank)

    def _noise_images(self, sentences: int) -> Bank:
        """Return the same draw of noise for each sentence, for a model trained on noise."""
        bank = noise([""], self.feature_shape, self.config.system.seed)
        if self.needs_objects:
            say("No objects are given, so this model translates as if none had been detected.")
            bank = nothing_detected(bank, are_objects=self.model.fusion.reads == "objects")
        return bank.taken(np.zeros(sentences, int))

    def _class_tokens(self, images: Bank) -> np.ndarray:
        """Return the names of the detected objects' classes as source token ids.

        The result is (sentences, regions, classes of a region, subwords), padded with `NO_TOKEN`.

        A fusion such as DCCN represents an object by the embeddings of these tokens.
        """
        tokens_by_class = []
        for name in map(name_of, images.classes):
            tokens = self.codec.encode_source(name)
            words = self.codec.word_of_token(name)  # A special token's word is negative.
            of_words = [token for token, word in zip(tokens, words, strict=True) if word >= 0]
            tokens_by_class.append(of_words)

        longest = max(1, *map(len, tokens_by_class))
        padded = [tokens + [NO_TOKEN] * (longest - len(tokens)) for tokens in tokens_by_class]
        return np.array(padded, np.int32)[images.parts["labels"]]

    # Translating

    def examples(
        self, source: list[str], target: list[str] | None = None, images: Bank | None = None
    ) -> Examples:
        """Encode tokenised sentences, with one row of features for each, as the model's input.

        This is where source words are masked and features are normalised.
        """
        source = [self.mask.apply(sentence) for sentence in source]
        if images is not None:
            images = images.mapped(self.normalizer)
        inputs = self._fusion_inputs(source, images)
        inputs_by_token = {}
        if self.model.fusion.reads_words:
            inputs_by_token["word"] = [self.codec.word_of_token(sentence) for sentence in source]

        source_ids = [self.codec.encode_source(sentence) for sentence in source]
        target_ids = None
        if target is not None:
            target_ids = [self.codec.encode_target(sentence) for sentence in target]
        return Examples(
            source_ids, target_ids, inputs, self.device, self.codec.specials, inputs_by_token
        )

    def _fusion_inputs(self, source: list[str], images: Bank | None) -> dict[str, Rows]:
        """Ask the fusion what it wants for each sentence, and refuse an answer of the wrong form.

        The fusion may be a user's plug-in, whose mistake would else surface far from its cause.
        """
        fusion = self.model.fusion
        words = [bare_words(sentence) for sentence in source] if self.codec.is_raw else source
        inputs = fusion.inputs(words, images)

        expected = f"a dict of NumPy arrays, each with a row for all {len(source)} sentences"
        if not isinstance(inputs, dict):
            raise unexpected(fusion, "inputs", expected, inputs)
        for values in inputs.values():
            has_every_row = getattr(values, "shape", ())[:1] == (len(source),)
            if isinstance(values, torch.Tensor) or not has_every_row:
                raise unexpected(fusion, "inputs", expected, values)

        if fusion.reads_classes and images is not None:
            inputs = inputs | {"class_tokens": self._class_tokens(images)}
        return inputs

    def batches(self, examples: Examples, tokens: int) -> list[np.ndarray]:
        """Split examples into batches of rows for evaluation, with at most `tokens` in each.

        Features of many regions are large, so they limit the number of sentences too.
        """
        values_of_an_image = int(np.prod(self.feature_shape))
        most_sentences = max(1, MAX_REGION_VALUES // values_of_an_image)
        return examples.plan(tokens, most_sentences)

    def search(
        self, examples: Examples, decoding: Decoding | None = None
    ) -> list[list[Hypothesis]]:
        """Run beam search, and return each sentence's hypotheses, the best first.

        `decoding` replaces the settings of search that the model was trained with.
        """
        decoding = decoding or self.config.decoding
        self.model.eval()
        tokens_of_all_beams = int(
            SEARCH_TOKENS[self.device.type] * self.model.backbone.search_share
        )
        batches = self.batches(examples, max(1, tokens_of_all_beams // decoding.beam))
        longest = self.most_subwords if self.codec.most_tokens else None

        # Batches hold sentences of like length, so the results must be put back in order.
        hypotheses_by_row: dict[int, list[Hypothesis]] = {}
        for rows in track(batches, "Translating batches"):
            hypotheses = self.model.translate(examples.batch(rows), decoding, longest)
            hypotheses_by_row.update(zip(rows.tolist(), hypotheses, strict=True))
        return [hypotheses_by_row[row] for row in range(len(examples))]

    def best(self, examples: Examples, decoding: Decoding | None = None) -> list[str]:
        """Return the best translation of each example, as tokenised text."""
        searched = self.search(examples, decoding)
        return [self.codec.decode(hypotheses[0].tokens) for hypotheses in searched]

    def translate(self, source: list[str], images: Bank | None) -> list[str]:
        """Return the best translation of each tokenised sentence, as tokenised text."""
        return self.best(self.examples(source, None, images))

    # Saving and loading

    def save(self, folder: Path) -> None:
        """Write all that `load` needs into a folder, which appears only once it is whole."""
        moments = [self.normalizer.mean, self.normalizer.deviation]
        with replacing(folder) as temporary:
            keys = save_code(self.config, temporary)
            write_json(temporary / "vocabulary.json", {"format": FORMAT} | self.codec.to_json())
            write_weights(temporary / "weights.safetensors", self.model.weights())
            if self.model.prepared is not None:  # such as a retriever's store of images
                self.model.fusion.save_prepared(self.model.prepared, self.config.fusion, temporary)

            # This comes last, since it records the sizes of the other files.
            description = {
                "format": FORMAT,
                "config": keys,
                "mask": self.mask.to_json(),
                "feature_shape": self.feature_shape,
                "moments": [values.tolist() for values in moments if values is not None],
                "characters": self.characters,
                "origin": self.origin,
                "cased": self.cased,
                "joins_subwords": self.joins_subwords,
                "detector": self.detector.model_dump() if self.detector else None,
                "sizes": sizes_in(temporary),
            }
            write_json(temporary / "model.json", description)

    @classmethod
    def load(
        cls,
        folder: Path,
        device: torch.device,
        trust_code: bool = False,
        config: Config | None = None,
    ) -> Self:
        """Load the translator in a model's folder, or in that of the trial which holds it.

        A caller that has the trial's `config` passes it, and then no code is read from the folder.
        """
        if (folder / "model").is_dir():
            folder = folder / "model"
        stored = ModelDescription.read(folder)
        config = config or restore_saved(stored.config, folder, trust_code)
        codec = _read_codec(folder / "vocabulary.json", config)

        # Building a model draws random weights, which must not move the caller's random stream.
        with torch.random.fork_rng([]):
            model = Model(config, Sizes.of(codec, stored.feature_shape), codec.specials)
            prepared = model.fusion.load_prepared(config.fusion, folder, device, trust_code)
            model.use_prepared(prepared)
        _load_weights(folder / "weights.safetensors", model)

        moments = [np.array(values, np.float32) for values in stored.moments]
        feature_norm = config.images.feature_norm if config.images else "none"
        # Only a mask that hides words by their positions has a third part.
        kept_words, hidden_words = stored.mask[:2]
        hidden_positions = stored.mask[2] if len(stored.mask) > 2 else {}
        return cls(
            config=config,
            codec=codec,
            mask=Mask(kept_words, frozenset(hidden_words), codec.is_raw, hidden_positions),
            model=model.to(device).eval(),
            feature_shape=stored.feature_shape,
            normalizer=Normalizer(feature_norm, *moments),
            characters=stored.characters,
            origin=stored.origin,
            cased=stored.cased,
            joins_subwords=stored.joins_subwords,
            detector=stored.detector,
        )


def _read_codec(path: Path, config: Config) -> Codec:
    """Read a saved vocabulary with the kind of codec that the model's backbone uses."""
    codec_class = backbone_of(config).kind.codec
    try:
        return codec_class.from_json(read_versioned(path, FORMAT, REMEDY))
    except KeyError as error:
        if "backbone" in config.plug_ins:
            raise  # The fault may be in the plug-in's own codec, which the traceback will show.
        raise damaged(path, f"It lacks {error}. {REMEDY}") from None


def _load_weights(path: Path, model: Model) -> None:
    """Put saved weights into a model, and refuse them if their names or shapes are not its own."""
    weights = read_weights(path)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the model that its folder describes. {REMEDY}\n{describe(error)}"
        ) from None


def _as_array(features: ArrayLike, axes: int) -> np.ndarray:
    """Turn a user's features into float32, laid out as the model's are, which have `axes` axes."""
    try:
        # A value too large for float32 becomes infinite, and is then refused with its row.
        with np.errstate(over="ignore"):
            values = np.asarray(features, np.float32)
    except (TypeError, ValueError):
        raise InputError("Features must be numbers, in rows of one length.") from None
    laid_out = rows_first(values)
    # A network's pooled output is often (N, F, 1, 1), which is one region for each image.
    is_pooled_map = axes == 2 and values.ndim == 4 and laid_out.shape[1] == 1
    return laid_out[:, 0] if is_pooled_map else laid_out


def _refusing_non_finite(bank: Bank) -> Bank:
    """Return a bank that refuses any row with an infinite or missing value as the row is read."""

    def read(rows: np.ndarray) -> np.ndarray:
        values = bank[rows]
        is_finite = np.isfinite(values.reshape(len(rows), -1)).all(1)
        if not is_finite.all():
            line = rows[~is_finite].min() + 1
            raise InputError(f"The features of sentence {line} are not finite.")
        return values

    return replace(bank, read=read)
