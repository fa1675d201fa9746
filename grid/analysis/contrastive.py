"""Every trial's accuracy on the contrastive set that its space names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from grid.analysis.measurements import Measurements
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Cell, Plan
from mmt.audit_keys import AuditConfig
from mmt.cli.images import open_images
from mmt.data.image_names import image_name
from mmt.data.text import read_aligned
from mmt.errors import Damaged, InputError, describe
from mmt.evaluation.contrastive import Contrasts, read_contrasts
from mmt.fusions.base import objects_of
from mmt.fusions.lookup import fusion_of
from mmt.scoring.contrastive import accuracy_interval
from mmt.speed.hardware import choose
from mmt.support.console import say, track
from mmt.support.files import file_digest, read_versioned, write_json
from mmt.translation.translator import Translator
from mmt.trial.audit import AuditTrial
from mmt.trial.data_folder import DataFolder
from mmt.trial.launches import REMEDY
from mmt.vision.banks import Bank
from mmt.vision.extraction import recorded_origin
from mmt.vision.sources import parse_features
from mmt.vision.stored import from_npy

FORMAT = 1
RECORD = "contrastive.json"  # in the space's folder


class ContrastiveScores:
    """By pair, the set's sources, and by trial, its hit on each of them."""

    def __init__(
        self, sources: dict[str, list[str]], hits: dict[str, list[float]], warnings: list[str]
    ) -> None:
        self._sources, self._hits, self.warnings = sources, hits, warnings

    @classmethod
    def read(cls, folder: Path) -> "ContrastiveScores | None":
        try:
            stored = read_versioned(folder / RECORD, FORMAT, REMEDY)
        except (FileNotFoundError, Damaged) as error:
            say(f"The contrastive set is left out: {describe(error)}")
            return None
        return cls(stored["sources"], stored["hits"], stored.get("warnings", []))

    def write(self, folder: Path) -> None:
        content = {"sources": self._sources, "hits": self._hits, "warnings": self.warnings}
        write_json(folder / RECORD, {"format": FORMAT} | content)

    def accuracy(self, cell: Cell) -> float | None:
        hits = cell.folder and self._hits.get(cell.folder.id)
        return 100 * float(np.mean(hits)) if hits else None

    def interval(self, system: SeedGroup) -> tuple[float, float, float] | None:
        hits = [self._hits[each.id] for each in system.folders if each.id in self._hits]
        source = self._sources[system.settings["pair"]]
        return accuracy_interval(np.array(hits), source) if hits else None


class ContrastiveSet:
    """Making one checks that every cell can be scored."""

    def __init__(self, plan: Plan, measurements: Measurements) -> None:
        assert plan.space.contrastive is not None
        self.named, self.measurements = plan.space.contrastive, measurements
        self._data = plan.data
        self._warnings: list[str] = []
        self._extracted: dict[Any, Bank] = {}
        self._sets: dict[str, Contrasts] = {
            p: read_contrasts(self._folder(p), p) for p in plan.pairs
        }
        for cell in plan.cells:
            self._features(cell)

    def _folder(self, pair: str) -> Path:
        root = Path(self.named.data)
        return root / pair if (root / pair).is_dir() else root

    def _features(self, cell: Cell) -> Path | None:
        """A file of features, or else the folder of photos. None if the cell needs neither."""
        fusion, images, pair = (
            fusion_of(cell.config).kind,
            cell.config.images,
            cell.config.system.pair,
        )
        control, name = parse_features(images.features) if images else (None, "")
        if images is None or fusion.own_image != "always" or control == "noise":
            return None
        prefix = "" if name == "resnet" else f"{name}-"
        file = self._folder(pair) / f"{prefix}{fusion.reads}.npy"
        photos = Path(self.named.images or Path(self.named.data, "images"))
        if file.is_file() and not self.named.images:
            source, found = self._data.features(cell.config), from_npy(file).shape
            shape = len(self._sets[pair].source), *(source.shape if source else ())
            if found != shape and not cell.lack:
                raise InputError(f"{file} has shape {found}, but {cell.system} needs {shape}.")
            return file
        if not photos.is_dir():
            raise InputError(f"The contrastive set needs its photos in {photos}, or {file}.")
        if not (self.named.weights or recorded_origin(self._data.root, name) or cell.lack):
            raise InputError(
                f"The '{name}' features did not come from `mmt features`, so `contrastive` needs "
                "their `weights` (IMAGENET1K_V1 for Multi30k's own)."
            )
        return photos

    def hits(self, cell: Cell) -> np.ndarray:
        """For each sentence: 1 if the right translation is the likelier, and a half for a tie."""
        assert cell.folder is not None
        if isinstance(cell.config, AuditConfig):
            return self._hits_of_audit(cell.config)
        folder, pair, place = cell.folder.model, cell.config.system.pair, self._features(cell)
        order = self._folder(pair) / "img.order"
        files = [folder / "weights.safetensors", *self._image_files(place, order)]
        key = [cell.folder.id, self._sets[pair], self.named.weights, list(map(file_digest, files))]

        def compute() -> np.ndarray:
            translator = Translator.load(folder, torch.device("cpu"), config=cell.config)
            return self._sets[pair].hits(translator, self._images(translator, place, order))

        return self.measurements.cached(key, compute)

    def _hits_of_audit(self, config: AuditConfig) -> np.ndarray:
        photos: dict[str, Any] = {"audit_photos": self.named.images or "", "audit_limit": None}
        options = config.audit.model_copy(update=photos | {"audit_splits": "all"})
        data = DataFolder(self._folder(config.system.pair))
        trial = AuditTrial(replace(config, audit=options), data)
        hits, warnings = trial.contrastive_hits(self.measurements.plan.store, choose("cpu"))
        self._warnings += [f"{config.audit.label}: {warning}" for warning in warnings]
        return hits

    def _image_files(self, place: Path | None, order: Path) -> list[Path]:
        if place is None or place.is_file():
            return [place] if place else []
        return [order, *(place / image_name(line) for line in read_aligned([order])[0])]

    def _images(self, translator: Translator, place: Path | None, order: Path) -> Bank | None:
        if place is None or place.is_file():
            objects = place and self._objects(translator, place)
            return open_images(translator, place, None, None, None, objects)
        key = order, str(translator.origin), translator.feature_shape, str(translator.detector)
        if key not in self._extracted:  # once for all the trials that read such features
            bank = open_images(translator, None, place, order, self.named.weights)
            assert bank is not None
            self._extracted[key] = bank.loaded()
        return self._extracted[key]

    def _objects(self, translator: Translator, features: Path) -> Path | None:
        name = f"{objects_of(translator.config.fusion)}-objects.npy"
        return features.with_name(name) if translator.needs_objects else None

    def scores(self, cells: list[Cell]) -> ContrastiveScores:
        hits = {}
        for cell in track(cells, "Scoring the contrastive set"):
            assert cell.folder is not None
            try:
                hits[cell.folder.id] = self.hits(cell).tolist()
            except Damaged as error:
                self._warnings.append(f"{cell.name} is left out of the contrastive set: {error}")
        sources = {pair: contrasts.source for pair, contrasts in self._sets.items()}
        return ContrastiveScores(sources, hits, self._warnings)
