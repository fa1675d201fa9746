"""The Python interface: train a trial, load a model and translate, and read stored results."""

import csv
import io
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmt.config import MAX_BEAM
from mmt.data.hub_data import located
from mmt.data.text import check_length, read_text
from mmt.errors import InputError, damaged
from mmt.evaluation.gates import word_gates
from mmt.resolve import resolve, unheeded
from mmt.results import prune as prune
from mmt.results import show as show
from mmt.results import trials as trials
from mmt.speed.hardware import borrowing, choose, native_bf16
from mmt.speed.precision import lower_for_good
from mmt.support.console import say
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder
from mmt.trial.inputs import describe_inputs
from mmt.trial.results_folder import Store
from mmt.trial.run import run_trial
from mmt.vision.banks import Bank

Place = str | Path


@dataclass(frozen=True)
class Translation:
    text: str
    n_best: list[tuple[str, float]]  # with scores: log-probability over length
    gates: list[tuple[str, float]] | None = None  # each source word with its mean gate


@dataclass(frozen=True)
class TrainedModel:
    translator: Translator

    def translate(
        self,
        sentences: Sequence[str],
        features: np.ndarray | Bank | None = None,
        *,
        raw: bool = False,
        beam: int | None = None,
        n_best: int = 1,
        gates: bool = False,
    ) -> list[Translation]:
        """One result a sentence. With `raw`, text is tokenised going in and detokenised after.

        A model of a cased corpus always takes and gives raw text.
        """
        with borrowing(self.translator.device):
            return self._translate(sentences, features, raw, beam, n_best, gates)

    def _translate(
        self,
        sentences: Sequence[str],
        features: np.ndarray | Bank | None,
        raw: bool,
        beam: int | None,
        n_best: int,
        gates: bool,
    ) -> list[Translation]:
        translator, decoding = self.translator, self.translator.config.decoding
        for name, count in {"beam": beam or 1, "n_best": n_best}.items():
            if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_BEAM):
                raise InputError(
                    f"{name} must be a whole number from 1 to {MAX_BEAM}, not {count}."
                )
        decoding = decoding.model_copy(update={"beam": max(beam or decoding.beam, n_best)})
        if isinstance(sentences, str):
            raise InputError("Give a list of sentences, not one string.")
        for number, sentence in enumerate(sentences, 1):
            if not isinstance(sentence, str):
                raise InputError(f"Sentence {number} is not text, but {sentence!r:.40}.")
            check_length(" ".join(sentence.split()), f"Sentence {number}")
        source = [translator.prepared(sentence, 0, raw) for sentence in sentences]
        translator.check_subwords(source)
        images = translator.checked_images(features, len(source))
        rows = np.flatnonzero([bool(sentence) for sentence in source])
        results = [Translation("", [], [] if gates else None)] * len(source)
        if not len(rows):
            return results
        source = [source[row] for row in rows]
        images = images and images.taken(rows)
        if images and not isinstance(features, Bank):
            deque(images.blocks(), maxlen=0)  # reading checks them, so do it before the long work
        examples = translator.examples(source, None, images)
        opened = word_gates(translator, source, examples) if gates else [None] * len(rows)
        for row, found, gate in zip(
            rows, translator.search(examples, decoding), opened, strict=True
        ):
            ranked = [
                (translator.written(each.tokens, raw), each.score(decoding.length_penalty))
                for each in found[:n_best]
            ]
            results[row] = Translation(ranked[0][0], ranked, gate)
        return results


def load(
    model: Place, device: str = "auto", trust_code: bool = False, precision: str = "float32"
) -> TrainedModel:
    """`model` is a model's folder or a trial's. Code of its own runs only if trusted."""
    hardware = choose(device, precision)
    if hardware.precision == "bf16" and not native_bf16(hardware.device):
        say(f"Warning: {hardware.name} has no bf16 instructions, so float32 would be much faster.")
    translator = Translator.load(Path(model).expanduser(), hardware.device, trust_code)
    lower_for_good(translator.model, hardware.dtype)
    return TrainedModel(translator)


def train(data: Place, out: Place = "results", device: str = "auto", **keys: Any) -> dict[str, Any]:
    """Run or resume one trial. Returns what `mmt train` prints."""
    config, hardware = resolve(keys), choose(device)
    folder = DataFolder(located(data))
    for line in unheeded(keys, config):
        say(line)
    for line in describe_inputs(config, folder):
        say(line)
    with borrowing(hardware.device), torch.enable_grad():
        return run_trial(config, folder, Store(Path(out)), hardware, rehearse=True)


def results(space: str, out: Place = "results") -> list[dict[str, Any]]:
    """The rows of a space's `results.csv`, with numbers as numbers and None for gaps."""
    path = Store(Path(out)).space(space) / "results.csv"
    if not path.exists():
        raise InputError(f"{path} does not exist. Run the space first.")
    text, remedy = read_text(path), "The grid writes it again, with --report-only too."
    try:
        rows = list(csv.DictReader(io.StringIO(text, newline=""), strict=True))
    except csv.Error:
        raise damaged(path, remedy) from None
    is_ragged = any(None in row or None in row.values() or "id" not in row for row in rows)
    if not rows or is_ragged or not text.endswith("\n"):
        raise damaged(path, remedy)
    return [{k: _typed(v) if k != "id" else v or None for k, v in row.items()} for row in rows]


def _typed(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"": None, "True": True, "False": False}.get(text, text)
