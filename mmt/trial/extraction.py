"""Turning a data folder's photos into features, and finding which set a trial lacks."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mmt.config import Config, System
from mmt.data.corpus import Corpus, image_lists
from mmt.data.names import image_name
from mmt.data.text import read_aligned
from mmt.errors import InputError, unknown
from mmt.fusions import fusion_of
from mmt.speed.hardware import prepare
from mmt.support.console import listed, say
from mmt.support.files import read_json, write_json
from mmt.support.locks import locked
from mmt.trial.data_folder import DataFolder
from mmt.vision import objects
from mmt.vision.detection import side_of
from mmt.vision.extraction import Extraction, describe_origin, named_weights, recorded_origin
from mmt.vision.image_records import read_extraction
from mmt.vision.networks import DEFAULT_WEIGHTS, load_extractor, revision_of
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.photos import check_boxes, photo_faults
from mmt.vision.sources import CONTROLS, parse_features
from mmt.vision.stored import LAYERS, feature_folder

REGIONS = {"resnet": {"res5c": "res5crelu", "res4f": "res4frelu"}}
LISTED_FAULTS = 50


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
    lack, (folder, pair) = data.missing_features(config), data.pictured(config)
    if lack is None:
        return _unfinished(folder.root), None
    name = lack.name or parse_features(config.images.features)[1]
    kind = lack.kind or fusion_of(config).kind.reads or "pooled"
    wanted = FeatureSet(str(folder.root), pair, name, kind)
    try:
        if not (photo_source := folder.photo_source(pair)):
            return None, str(lack)
        if obstacle := _obstacle(wanted, folder):
            return None, f"{lack}\nThe grid does not extract them, since {obstacle}"
    except InputError as error:
        return None, f"{lack}\nThe grid cannot extract them: {error}"
    return wanted, f"No {wanted} yet. Running the space extracts them from {photo_source}."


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


def extract_set(wanted: FeatureSet, device: str) -> None:
    """Extract a set that a trial lacks, with the photos and weights that its folder names."""
    root, note = Path(wanted.root), wanted.note
    with locked(note.with_name(".lock"), f"Waiting for another process to finish {note.parent}"):
        if (origin := origin_of(root, wanted.name)) is None:
            raise InputError(f"corpus.yaml gives '{wanted.name}' no `weights`.")
        layers = REGIONS.get(origin["network"], ["patches"])
        write_json(note, asdict(wanted))
        try:
            extract_features(
                root,
                network=origin["network"],
                weights=origin["weights"],
                regions=next(iter(layers)) if wanted.kind == "regions" else None,
                name=wanted.name,
                device=device,
                pair=wanted.pair,
            )
        except InputError:  # such as an unreadable photo: it has gone as far as it can
            note.unlink()
            raise
        note.unlink()


def extract_features(
    root: Path,
    images: Path | None = None,
    network: str = "resnet",
    weights: str | None = None,
    regions: str | None = None,
    name: str | None = None,
    device: str = "auto",
    pair: str | None = None,
    side: int | None = None,
) -> str:
    """What `mmt features` does. Returns a line that says how to use the set."""
    network, name = network.lower().removesuffix("50"), (name or network).lower()
    if network not in DEFAULT_WEIGHTS:
        raise unknown("network", network, DEFAULT_WEIGHTS)
    layers, finds_objects = REGIONS.get(network, {"patches": "patches"}), network == "detr"
    if regions and finds_objects:
        raise InputError("detr gives objects, and has no --regions.")
    if side and not finds_objects:
        raise InputError(f"--side is for detr. {network} has the size that it was trained with.")
    if regions and regions.lower() not in layers:
        raise unknown(f"regions of {network}:", regions, layers)
    if name in CONTROLS or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"'{name}' cannot name a set: it is a control, or not one plain word.")
    folder = DataFolder(root)
    pair, lists = _image_lists(folder, pair)
    photo_source = PhotoSource.at([images]) if images else folder.photo_source(pair)
    if not photo_source:
        raise InputError("Give the photos with --images, or as `photos` in corpus.yaml.")
    weights = weights or named_weights(folder.root, name) or DEFAULT_WEIGHTS[network]
    origin = describe_origin(network, weights) | ({"side": str(side)} if side else {})
    wanted = ["avgpool", *([layers[regions.lower()]] if regions else [])]
    wanted = [*objects.LAYERS] if finds_objects else wanted
    extraction, extractor, faults = Extraction(folder.root, name, origin, wanted), None, []
    recorded = extraction.record()["origin"]
    revision, side = revision_of(recorded), side_of(recorded)
    if network == "clip" and revision < revision_of(origin):
        say(f"'{name}' keeps CLIP's unprojected vectors. Another --name gives the usual ones.")
    for split, lines in _with_photos(lists, photo_source).items():
        photos = photo_source.photos(lines)
        done = min(extraction.rows_done(split, photos).values())
        if found := photo_faults(photos[done:]):
            faults += [f"{split} is not extracted:", *found[:LISTED_FAULTS]]
            if len(found) > LISTED_FAULTS:
                faults.append(f"and {len(found) - LISTED_FAULTS:,} more")
            continue
        if done < len(photos):
            warnings = check_boxes(photos)
            for warning in warnings:
                say(f"Warning: {warning}")
            say(f"Extracting {len(photos) - done:,} photos of {split}")
            extractor = extractor or load_extractor(
                network, origin["weights"], prepare(device, "float32").device, revision, side
            )
            extraction.run(split, photos, extractor, warnings)
    if faults:
        raise InputError("\n".join(faults))
    key = "objects" if finds_objects else "features"
    return f"{extraction.folder} is complete. Use it with --set {key}={name}."


def _with_photos(lists: dict[str, list[str]], photo_source: PhotoSource) -> dict[str, list[str]]:
    """Leave out the test sets that have no photo at all, and say so.

    Where no split has one, the place of the photos is wrong. All are then kept, so that their
    missing photos are listed as faults.
    """
    unpictured = []
    for split, lines in lists.items():
        if not any(photo_source.find(image_name(line)) for line in lines):
            unpictured.append(split)
    if len(unpictured) == len(lists):
        return lists
    left_out = [split for split in unpictured if split not in ("train", "val")]
    if left_out:
        say(f"There are no photos of {listed(left_out)}, so no features are made for them.")
    return {split: lines for split, lines in lists.items() if split not in left_out}


def _image_lists(folder: DataFolder, pair: str | None) -> tuple[str | None, dict[str, list[str]]]:
    """Each split's image names, from lists and from tables. Lists need no text, and so no pair."""

    paths = image_lists(folder.root, folder.manifest)
    lists = {split: read_aligned([path])[0] for split, path in paths.items()}
    try:
        pair = pair.lower() if pair else folder.own_pair(System().pair)
        corpus = folder.corpus(pair)
    except InputError:
        if pair or not lists:
            raise
        return None, lists
    if isinstance(corpus, Corpus):
        unlisted = (split for split in corpus.layout.tables if not corpus.image_list(split))
        lists |= {split: names for split in unlisted if (names := corpus.tables.images(split))}
    if not lists:
        raise InputError(
            f"{folder.root} lists no images. Name one a line in image_splits/<split>.txt, or in a "
            "table's column `image`."
        )
    return pair, lists
