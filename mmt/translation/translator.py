"""A model with all that it needs to read text and images. Its folder can be moved anywhere."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from mmt.config import Config, Decoding
from mmt.data.batching import Examples
from mmt.data.manifest import Manifest
from mmt.data.masking import Mask
from mmt.data.tokenizing import detokenize
from mmt.data.vocabulary import Codec
from mmt.errors import InputError
from mmt.fusions.lookup import find_fusion
from mmt.fusions.retrieving import Retrieving
from mmt.model.network import Model, Sizes
from mmt.model.search import Hypothesis
from mmt.resolve import restore
from mmt.retrieval.pool import Pool
from mmt.support.console import track
from mmt.support.files import read_json, read_versioned, replacing, write_json, write_text
from mmt.vision.banks import Bank, noise
from mmt.vision.sources import Normalizer, parse_features
from mmt.vision.stored import rows_first

FORMAT = 1
SEARCH_TOKENS = {"cpu": 2**15, "cuda": 2**18}  # source tokens x beam in one batch
MAX_REGION_VALUES = 2**26  # in one batch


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

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def needs_images(self) -> bool:
        return self.model.fusion.own_image == "always" and self.model.fusion.reads is not None

    def prepared(self, sentence: str, side: int, raw: bool) -> str:
        """A source (side 0) or target sentence in the form of the training text."""
        language = self.config.system.pair.split("-")[side]
        manifest = Manifest(raw=raw, characters=list(self.characters))
        return manifest.prepare(" ".join(sentence.split()), language)

    def written(self, tokens: list[int], raw: bool) -> str:
        text = self.codec.decode(tokens)
        return detokenize(text, self.config.system.pair.split("-")[1]) if raw else text

    def checked_images(self, given: np.ndarray | Bank | None, sentences: int) -> Bank | None:
        """A user's features, if the model reads any. One trained on noise needs none."""
        if not self.needs_images or self.config.images is None:
            return None
        shape = (sentences, *self.feature_shape)
        if given is None and parse_features(self.config.images.features)[0] == "noise":
            return noise([""], self.feature_shape, self.config.system.seed).taken(
                np.zeros(sentences, int)
            )
        if given is None:
            raise InputError(
                f"The model reads each sentence's image. Give features of shape "
                f"{self.feature_shape} for each (--features), or photos (--images)."
            )
        bank = given if isinstance(given, Bank) else Bank.of(rows_first(np.asarray(given)))
        if bank.shape != shape:
            raise InputError(f"The model needs features of shape {shape}, not {bank.shape}.")
        return bank

    def examples(
        self, source: list[str], target: list[str] | None = None, images: Bank | None = None
    ) -> Examples:
        """From tokenised sentences, and one row of features for each."""
        if images is not None:
            images = images.mapped(self.normalizer)
        source = [self.mask.apply(sentence) for sentence in source]
        return Examples(
            [self.codec.encode_source(sentence) for sentence in source],
            None if target is None else [self.codec.encode_target(text) for text in target],
            self.model.fusion.inputs(source, images),
            self.device,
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
        batches = self.batches(examples, max(1, SEARCH_TOKENS[self.device.type] // decoding.beam))
        for rows in track(batches, "Translating batches"):
            hypotheses = self.model.translate(examples.batch(rows), decoding)
            found.update(zip(rows.tolist(), hypotheses, strict=True))
        return [found[row] for row in range(len(examples))]

    def best(self, examples: Examples, decoding: Decoding | None = None) -> list[str]:
        return [self.codec.decode(found[0].tokens) for found in self.search(examples, decoding)]

    def save(self, folder: Path) -> None:
        with replacing(folder) as temporary:
            flat, normalizer = self.config.flat(), self.normalizer
            source = find_fusion(flat["fusion"]).source
            if source is not None:
                write_text(temporary / "fusion.py", source)
                flat["fusion"] = f"fusion.py:{type(self.model.fusion).__name__}"
            moments = [normalizer.mean, normalizer.deviation]
            description = {
                "format": FORMAT,
                "config": flat,
                "mask": self.mask.to_json(),
                "feature_shape": self.feature_shape,
                "moments": [values.tolist() for values in moments if values is not None],
                "characters": self.characters,
                "origin": self.origin,
            }
            write_json(temporary / "model.json", description)
            write_json(temporary / "vocabulary.json", self.codec.to_json())
            save_file(self.model.weights(), temporary / "weights.safetensors")
            if isinstance(self.model.fusion, Retrieving):
                self.model.fusion.pool.save(temporary / "pool", self.config.fusion)

    @classmethod
    def load(cls, folder: Path, device: torch.device, trust_code: bool = False) -> Self:
        """`folder` is a model's, or that of the trial which holds it."""
        folder = folder / "model" if (folder / "model").is_dir() else folder
        if not (folder / "model.json").is_file():
            raise InputError(f"{folder} is not a model folder: it has no model.json.")
        stored = read_versioned(folder / "model.json", FORMAT)
        flat = stored["config"]
        if ":" in flat["fusion"] or flat["fusion"].endswith(".py"):
            if not trust_code:
                raise InputError(
                    f"{folder} runs the code of its own fusion, {flat['fusion']}. "
                    "If you trust it, pass --trust-code."
                )
            if flat["fusion"].startswith("fusion.py:"):
                flat["fusion"] = str(folder / flat["fusion"])
        config, codec = restore(flat), Codec.from_json(read_json(folder / "vocabulary.json"))
        shape = tuple(stored["feature_shape"])
        model = Model(config, Sizes.of(codec, shape))
        if isinstance(model.fusion, Retrieving):
            model.fusion.use_pool(Pool.load(folder / "pool", config.fusion, device))
        model.load_state_dict(load_file(folder / "weights.safetensors"))
        moments = (np.array(values, np.float32) for values in stored["moments"])
        normalizer = Normalizer(config.images.feature_norm if config.images else "none", *moments)
        mask = Mask(stored["mask"][0], frozenset(stored["mask"][1]))
        model = model.to(device).eval()
        characters, origin = tuple(stored["characters"]), stored["origin"]
        return cls(config, codec, mask, model, shape, normalizer, characters, origin)
