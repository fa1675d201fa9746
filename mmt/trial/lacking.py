"""Which set of features a trial lacks, and whether the data folder's photos can give it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmt.config import Config
from mmt.errors import InputError
from mmt.fusions.lookup import fusion_of
from mmt.support.files import read_json
from mmt.trial.data_folder import DataFolder
from mmt.vision.extraction import recorded_origin
from mmt.vision.image_records import read_extraction
from mmt.vision.networks import DEFAULT_WEIGHTS
from mmt.vision.sources import parse_features
from mmt.vision.stored import LAYERS, feature_folder


@dataclass(frozen=True)
class FeatureSet:
    root: str  # of the data folder that has the photos
    pair: str
    name: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind} '{self.name}' features"

    @property
    def note(self) -> Path:
        """It stands while the grid extracts. Trials would take a set that was cut short before
        its test split for a whole one."""
        return feature_folder(Path(self.root), self.name) / f"unfinished-{self.kind}.json"


def origin_of(root: Path, name: str) -> dict[str, str] | None:
    """The network and weights that the set has, or is given in `corpus.yaml`, or is named after."""
    usual = {"network": name, "weights": DEFAULT_WEIGHTS[name]} if name in DEFAULT_WEIGHTS else None
    return recorded_origin(root, name) or usual


def to_extract(config: Config, data: DataFolder) -> tuple[FeatureSet | None, str | None]:
    """The next set to extract for a trial, and why the trial cannot run. Either may be None."""
    if config.images is None:
        return None, None
    lack, (folder, pair) = data.lack(config), data.pictured(config)
    if lack is None:
        return _unfinished(folder.root), None
    name = lack.name or parse_features(config.images.features)[1]
    kind = lack.kind or fusion_of(config).kind.reads or "pooled"
    wanted = FeatureSet(str(folder.root), pair, name, kind)
    try:
        if not (album := folder.album(pair)):
            return None, str(lack)
        if obstacle := _obstacle(wanted, folder):
            return None, f"{lack}\nThe grid does not extract them, since {obstacle}"
    except InputError as error:
        return None, f"{lack}\nThe grid cannot extract them: {error}"
    return wanted, f"No {wanted} yet. Running the space extracts them from {album}."


def _unfinished(root: Path) -> FeatureSet | None:
    for note in sorted(root.glob("features_*/unfinished-*.json")):
        with suppress(OSError, ValueError, TypeError):
            return FeatureSet(**read_json(note) | {"root": str(root)})
    return None


def _obstacle(wanted: FeatureSet, folder: DataFolder) -> str | None:
    kinds: Any = LAYERS
    is_ours = read_extraction(feature_folder(folder.root, wanted.name))
    if not is_ours and any(folder.files(wanted.pair, wanted.name, kind) for kind in kinds):
        return (
            f"the other '{wanted.name}' files came from elsewhere, and would be mixed with these. "
            "Choose another name with `features`, and give it `weights` in corpus.yaml."
        )
    if origin_of(folder.root, wanted.name) is None:
        return f"corpus.yaml gives '{wanted.name}' no `weights`."
    return None
