"""A trained model as a user has it, which checks what it is given."""

from collections import deque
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
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank


@dataclass(frozen=True)
class Translation:
    text: str
    n_best: list[tuple[str, float]]  # with scores: log-probability over length
    gates: list[tuple[str, float]] | None = None  # each source word with its mean gate


@dataclass(frozen=True)
class TrainedModel:
    translator: Translator
    seen: SeenFeatures | None = None  # None if the model kept no record of its features

    @classmethod
    def load(cls, folder: Path, device: str, trust_code: bool, precision: str) -> "TrainedModel":
        hardware = choose(device, precision)
        if hardware.precision == "bf16" and not native_bf16(hardware.device):
            say(f"Warning: {hardware.name} has no bf16 instructions, so float32 is much faster.")
        translator = Translator.load(folder.expanduser(), hardware.device, trust_code)
        lower_for_good(translator.model, hardware.dtype)
        return cls(translator, SeenFeatures.read(folder.expanduser()))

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
        """One result a sentence. With `raw`, text is tokenised going in and detokenised after.

        A model that reads images takes a row of `features` or a file in `photos` for each sentence.
        `weights` names the network for photos, if the model does not know its own.
        Features that are plainly from other weights, or in another order than the sentences, are
        refused without `any_features`.
        """
        translator, decoding = self.translator, self._decoding(beam, n_best)
        source = self._prepared(sentences, raw)
        with borrowing(translator.device):
            given = features if photos is None else self._of_photos(photos, weights, features)
            images = translator.checked_images(given, len(source))
            rows = np.flatnonzero([bool(sentence) for sentence in source])
            results = [Translation("", [], [] if gates else None)] * len(source)
            if not len(rows):
                return results
            source, images = [source[row] for row in rows], images and images.taken(rows)
            if images and not isinstance(given, Bank):
                deque(images.blocks(), maxlen=0)  # reading checks them, before the long work
            if images and features is not None and not any_features:
                self._check_features(source, images)
            examples = translator.examples(source, None, images)
            opened = word_gates(translator, source, examples) if gates else [None] * len(rows)
            searched = translator.search(examples, decoding)
        for row, hypotheses, gate in zip(rows, searched, opened, strict=True):
            ranked = [
                (translator.written(found.tokens, raw), found.score(decoding.length_penalty))
                for found in hypotheses[:n_best]
            ]
            results[row] = Translation(ranked[0][0], ranked, gate)
        return results

    def _check_features(self, source: list[str], images: Bank) -> None:
        if self.seen:
            with unless_meant("any_features=True"):
                self.seen.check_network(images, "The array")
                self.seen.check_order(source, images, "The array")

    def _decoding(self, beam: int | None, n_best: int) -> Decoding:
        for name, count in {"beam": beam or 1, "n_best": n_best}.items():
            if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_BEAM):
                raise InputError(
                    f"{name} must be a whole number from 1 to {MAX_BEAM}, not {count}."
                )
        trained = self.translator.config.decoding
        return trained.model_copy(update={"beam": max(beam or trained.beam, n_best)})

    def _prepared(self, sentences: Sequence[str], raw: bool) -> list[str]:
        if isinstance(sentences, str):
            raise InputError("Give a list of sentences, not one string.")
        for number, sentence in enumerate(sentences, 1):
            if not isinstance(sentence, str):
                raise InputError(f"Sentence {number} is not text, but {sentence!r:.40}.")
            check_length(" ".join(sentence.split()), f"Sentence {number}")
        source = [self.translator.prepared(sentence, 0, raw) for sentence in sentences]
        self.translator.check_subwords(source)
        return source

    def _of_photos(
        self, photos: Sequence[str | Path], weights: str | None, features: object
    ) -> Bank | None:
        if features is not None:
            raise InputError("Give features or photos, not both.")
        if isinstance(photos, str | Path) or not all(isinstance(p, str | Path) for p in photos):
            raise InputError("Give photos as a list of files, one for each sentence.")
        if not self.translator.needs_images:
            return None
        return images_of_photos(self.translator, [Path(p).expanduser() for p in photos], weights)
