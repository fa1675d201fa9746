"""A saved model as a user has it: `api.load` returns one, and `mmt translate` runs one.

A `Translator` trusts its caller. This class stands in front of one, checks every argument, and
turns each mistake into a message before any long work begins. A *gate* is the learned share of the
image that a model lets in, and a `Bank` holds a row of image features for each sentence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np

from mmt.config import MAX_BEAM, Decoding
from mmt.data.text import check_length
from mmt.errors import InputError
from mmt.speed.hardware import borrowing, choose, native_bf16
from mmt.speed.precision import lower_for_good
from mmt.support.console import say
from mmt.translation.gates import word_gates
from mmt.translation.images import images_of_photos, unless_meant
from mmt.translation.seen_features import SeenFeatures
from mmt.translation.translator import SOURCE, Translator
from mmt.vision.banks import Bank


@dataclass(frozen=True)
class Translation:
    """The translation of one sentence."""

    text: str
    n_best: list[tuple[str, float]]  # the best few, each with its log-probability over its length
    gates: list[tuple[str, float]] | None = None  # each source word with its mean gate


@dataclass(frozen=True)
class TrainedModel:
    """A model that is ready to translate a user's sentences."""

    translator: Translator
    seen: SeenFeatures | None = None  # None if the model kept no record of its features

    @classmethod
    def load(cls, folder: Path, device: str, trust_code: bool, precision: str) -> "TrainedModel":
        """Load the model in its own folder or its run's onto a device, in a given precision."""
        hardware = choose(device, precision)
        if hardware.precision == "bf16" and not native_bf16(hardware.device):
            say(f"Warning: {hardware.name} has no bf16 instructions, so float32 is much faster.")
        folder = folder.expanduser()
        translator = Translator.load(folder, hardware.device, trust_code)
        lower_for_good(translator.model, hardware.dtype)
        return cls(translator, SeenFeatures.read(folder))

    def translate(
        self,
        sentences: Sequence[str],
        features: np.ndarray | Bank | None = None,
        *,
        photos: Sequence[str | Path] | None = None,
        weights: str | None = None,
        raw: bool = False,
        beam: int | None = None,
        n_best: int = 1,
        gates: bool = False,
        any_features: bool = False,
    ) -> list[Translation]:
        """Translate the sentences, and return one `Translation` for each. An empty one stays empty.

        A model that reads images needs a row of `features`, or a file in `photos`, for each
        sentence. `weights` names the network for the photos, if the model does not know its own.
        With `raw`, the sentences are tokenised first, and the translations are detokenised.
        With `gates`, each translation also says how far the gate opened for each source word.

        Features that are plainly from other weights, or in another order than the sentences, are
        refused unless `any_features` is true.
        """
        decoding = self._decoding(beam, n_best)
        prepared = self._prepared(sentences, raw)
        translations = [Translation("", [], [] if gates else None)] * len(prepared)
        rows = np.flatnonzero([bool(sentence) for sentence in prepared])  # those not empty
        source = [prepared[row] for row in rows]

        with borrowing(self.translator.device):
            supplied = features if photos is None else self._of_photos(photos, weights, features)
            images = self.translator.checked_images(supplied, len(prepared))
            if not source:
                return translations
            if images is not None:
                images = images.taken(rows)
                # A bank may compute its rows from photos, which would be slow to do twice.
                if not isinstance(supplied, Bank):
                    _read_through(images)
                if features is not None and not any_features:
                    self._check_features(source, images)
            translated = self._search(source, images, decoding, n_best, raw, gates)

        for row, translation in zip(rows, translated, strict=True):
            translations[row] = translation
        return translations

    def _search(
        self,
        source: list[str],
        images: Bank | None,
        decoding: Decoding,
        n_best: int,
        raw: bool,
        with_gates: bool,
    ) -> list[Translation]:
        """Translate sentences that are prepared and checked, and of which none is empty."""
        translator = self.translator
        examples = translator.examples(source, None, images)
        gates = word_gates(translator, source, examples) if with_gates else None

        translations = []
        for row, hypotheses in enumerate(translator.search(examples, decoding)):
            ranked = []
            for hypothesis in hypotheses[:n_best]:
                text = translator.written(hypothesis.tokens, raw)
                ranked.append((text, hypothesis.score(decoding.length_penalty)))
            best_text, _ = ranked[0]
            translations.append(Translation(best_text, ranked, gates[row] if gates else None))
        return translations

    def _check_features(self, source: list[str], images: Bank) -> None:
        """Refuse an array that is from another network, or in another order than the sentences."""
        if self.seen:
            with unless_meant("any_features=True"):
                self.seen.check_network(images, "The array")
                self.seen.check_order(source, images, "The array")

    def _decoding(self, beam: int | None, n_best: int) -> Decoding:
        """Return the model's own settings of search, with a beam that can give `n_best` results."""
        for name, count in {"beam": beam or 1, "n_best": n_best}.items():
            if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_BEAM):
                raise InputError(
                    f"{name} must be a whole number from 1 to {MAX_BEAM}, not {count}."
                )
        as_trained = self.translator.config.decoding
        return as_trained.model_copy(update={"beam": max(beam or as_trained.beam, n_best)})

    def _prepared(self, sentences: Sequence[str], raw: bool) -> list[str]:
        """Check a user's sentences, and bring them into the form of the model's training text."""
        if isinstance(sentences, str):
            raise InputError("Give a list of sentences, not one string.")
        for number, sentence in enumerate(sentences, start=1):
            if not isinstance(sentence, str):
                raise InputError(f"Sentence {number} is not text, but {sentence!r:.40}.")
            check_length(" ".join(sentence.split()), f"Sentence {number}")
        source = [self.translator.prepared(sentence, SOURCE, raw) for sentence in sentences]
        self.translator.check_subwords(source)
        return source

    def _of_photos(
        self, photos: Sequence[str | Path], weights: str | None, features: object
    ) -> Bank | None:
        """Check the argument `photos`, and return their features if the model reads any.

        `features` is passed only so that giving both can be refused.
        """
        if features is not None:
            raise InputError("Give features or photos, not both.")
        is_one_file = isinstance(photos, str | Path)
        if is_one_file or not all(isinstance(photo, str | Path) for photo in photos):
            raise InputError("Give photos as a list of files, one for each sentence.")
        if not self.translator.needs_images:
            return None
        paths = [Path(photo).expanduser() for photo in photos]
        return images_of_photos(self.translator, paths, weights)


def _read_through(images: Bank) -> None:
    """Read every row once. Reading checks the values, so a bad row is found before the search."""
    for _ in images.blocks():
        pass
