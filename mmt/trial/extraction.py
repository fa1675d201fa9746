"""Turns a data folder's photos into a set of features, for `mmt features` and for the grid.

The command calls `extract_features`. The *grid* runs many training runs, or *trials*. It asks
`to_extract` which set a trial lacks, and runs `extract_set` for that set before the trial. A set
has a name, such as `resnet`, and its *origin* is the vision network and the weights that make it.
The files themselves are written by `vision.extraction`.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from mmt.config import Config, SystemOptions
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
from mmt.vision.extraction import FeatureExtraction, describe_origin, named_weights, recorded_origin
from mmt.vision.image_records import read_extraction
from mmt.vision.networks import DEFAULT_WEIGHTS, Extractor, load_extractor, revision_of
from mmt.vision.photo_sources import Photo, PhotoSource
from mmt.vision.photos import check_boxes, photo_faults
from mmt.vision.sources import CONTROLS, parse_features
from mmt.vision.stored import LAYERS, feature_folder

# The layer that each value of --regions stands for. The first is the one that the grid takes.
RESNET_REGIONS = {"res5c": "res5crelu", "res4f": "res4frelu"}
TRANSFORMER_REGIONS = {"patches": "patches"}
MOST_LISTED_FAULTS = 50


@dataclass(frozen=True)
class FeatureSet:
    """A set of features for the grid to extract. The fields' names are stored in its `note`."""

    root: str  # of the data folder that has the photos
    pair: str
    name: str
    kind: str  # pooled, regions or objects

    def __str__(self) -> str:
        return f"{self.kind} '{self.name}' features"

    @property
    def note(self) -> Path:
        """The file that marks this set as unfinished while the grid extracts it.

        Without the mark, a set whose extraction stopped before the test split would look complete.
        """
        return feature_folder(Path(self.root), self.name) / f"unfinished-{self.kind}.json"


def origin_of(root: Path, name: str) -> dict[str, str] | None:
    """Return the network and the weights with which to extract the set of this name.

    They are those that are recorded for the set, as in `corpus.yaml`, or else the defaults of the
    network that the set is named after. Returns None if neither is known.
    """
    recorded = recorded_origin(root, name)
    if recorded:
        return recorded
    if name in DEFAULT_WEIGHTS:
        return {"network": name, "weights": DEFAULT_WEIGHTS[name]}
    return None


def _region_layers(network: str) -> dict[str, str]:
    """Return the layer of this network that each value of --regions stands for."""
    return RESNET_REGIONS if network == "resnet" else TRANSFORMER_REGIONS


def to_extract(config: Config, data: DataFolder) -> tuple[FeatureSet | None, str | None]:
    """Return the next set to extract for a trial, and a message that says why it cannot run yet.

    The set is None if nothing needs extracting or nothing can be extracted. The message is None if
    the trial has its features.
    """
    if config.images is None:
        return None, None
    missing = data.missing_features(config)
    folder, pair = data.pictured(config)
    if missing is None:
        return _unfinished_set(folder.root), None

    _, chosen_name = parse_features(config.images.features)
    kind = missing.kind or fusion_of(config).kind.reads or "pooled"
    feature_set = FeatureSet(str(folder.root), pair, missing.name or chosen_name, kind)
    try:
        photo_source = folder.photo_source(pair)
        if not photo_source:
            return None, str(missing)
        obstacle = _obstacle(feature_set, folder)
    except InputError as error:
        return None, f"{missing}\nThe grid cannot extract them: {error}"
    if obstacle:
        return None, f"{missing}\nThe grid does not extract them, since {obstacle}"
    message = f"No {feature_set} yet. Running the space extracts them from {photo_source}."
    return feature_set, message


def _unfinished_set(root: Path) -> FeatureSet | None:
    """Return a set that the grid began to extract in this data folder, and did not finish."""
    for note in sorted(root.glob("features_*/unfinished-*.json")):
        with suppress(OSError, ValueError, TypeError):  # it is damaged, or has just been removed
            fields = read_json(note) | {"root": str(root)}  # the folder may have been moved
            return FeatureSet(**fields)
    return None


def _obstacle(feature_set: FeatureSet, folder: DataFolder) -> str | None:
    """Say why the grid must not extract a set, or return None if it may.

    The words can follow "since". Either the new files would be mixed with files that came from
    elsewhere, or the weights to use are unknown.
    """
    name = feature_set.name
    was_extracted_here = read_extraction(feature_folder(folder.root, name))
    if not was_extracted_here and any(
        folder.files(feature_set.pair, name, kind) for kind in LAYERS
    ):
        return (
            f"the other '{name}' files came from elsewhere, and would be mixed with these. "
            "Choose another name with `features`, and give it `weights` in corpus.yaml."
        )
    if origin_of(folder.root, name) is None:
        return f"corpus.yaml gives '{name}' no `weights`."
    return None


def extract_set(wanted: FeatureSet, device: str) -> None:
    """Extract a set that a trial lacks, with the photos and weights that its folder names."""
    root = Path(wanted.root)
    note = wanted.note
    with locked(note.with_name(".lock"), f"Waiting for another process to finish {note.parent}"):
        origin = origin_of(root, wanted.name)
        if origin is None:
            raise InputError(f"corpus.yaml gives '{wanted.name}' no `weights`.")
        regions = None
        if wanted.kind == "regions":
            regions = next(iter(_region_layers(origin["network"])))

        write_json(note, asdict(wanted))
        try:
            extract_features(
                root,
                network=origin["network"],
                weights=origin["weights"],
                regions=regions,
                name=wanted.name,
                device=device,
                pair=wanted.pair,
            )
        except InputError:
            # After a fault such as an unreadable photo, trying again would get no further. After a
            # crash or an interruption the note stays, so that the next run goes on.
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
    """Extract the features of every split, and return a line that says how to use them.

    The arguments are the options of `mmt features`. A split with unreadable photos is left out, and
    its faults are raised together once the other splits are done.
    """
    name = (name or network).lower()
    network = network.lower().removesuffix("50")  # resnet50 is resnet
    _check_options(network, regions, name, side)

    folder = DataFolder(root)
    pair, lists = _image_lists(folder, pair)
    photo_source = PhotoSource.at([images]) if images else folder.photo_source(pair)
    if not photo_source:
        raise InputError("Give the photos with --images, or as `photos` in corpus.yaml.")

    weights = weights or named_weights(folder.root, name) or DEFAULT_WEIGHTS[network]
    origin = describe_origin(network, weights)
    if side:
        origin["side"] = str(side)
    extraction = FeatureExtraction(folder.root, name, origin, _layers_to_write(network, regions))

    # A set that was begun earlier goes on as it began, so that all its rows are alike.
    recorded = extraction.record()["origin"]
    if network == "clip" and revision_of(recorded) < revision_of(origin):
        say(f"'{name}' keeps CLIP's unprojected vectors. Another --name gives the usual ones.")

    @cache
    def load_network() -> Extractor:
        """Load the vision network at the first need, which a complete set never has."""
        torch_device = prepare(device, "float32").device
        return load_extractor(
            network, origin["weights"], torch_device, revision_of(recorded), side_of(recorded)
        )

    faults = []
    for split, lines in _with_photos(lists, photo_source).items():
        faults += _extract_split(extraction, split, photo_source.photos(lines), load_network)
    if faults:
        raise InputError("\n".join(faults))
    key = "objects" if network == "detr" else "features"
    return f"{extraction.folder} is complete. Use it with --set {key}={name}."


def _check_options(network: str, regions: str | None, name: str, side: int | None) -> None:
    """Refuse options of `mmt features` that are unknown, or that do not suit the network."""
    if network not in DEFAULT_WEIGHTS:
        raise unknown("network", network, DEFAULT_WEIGHTS)
    if regions and network == "detr":
        raise InputError("detr gives objects, and has no --regions.")
    if side and network != "detr":
        raise InputError(f"--side is for detr. {network} has the size that it was trained with.")
    if regions and regions.lower() not in _region_layers(network):
        raise unknown(f"regions of {network}:", regions, _region_layers(network))
    if name in CONTROLS or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"'{name}' cannot name a set: it is a control, or not one plain word.")


def _layers_to_write(network: str, regions: str | None) -> list[str]:
    """Return the outputs of the network that get a file: the pooled one and any regions."""
    if network == "detr":
        return list(objects.LAYERS)
    layers = ["avgpool"]
    if regions:
        layers.append(_region_layers(network)[regions.lower()])
    return layers


def _extract_split(
    extraction: FeatureExtraction,
    split: str,
    photos: list[Photo],
    load_network: Callable[[], Extractor],
) -> list[str]:
    """Extract the features of one split's remaining photos, and return an empty list.

    If any of those photos is unreadable, extract nothing and return the lines of a message that
    lists them. The network is loaded only if there is something to extract.
    """
    done_count = min(extraction.rows_done(split, photos).values())
    faults = photo_faults(photos[done_count:])
    if faults:
        lines = [f"{split} is not extracted:", *faults[:MOST_LISTED_FAULTS]]
        if len(faults) > MOST_LISTED_FAULTS:
            lines.append(f"and {len(faults) - MOST_LISTED_FAULTS:,} more")
        return lines

    if done_count < len(photos):
        warnings = check_boxes(photos)
        for warning in warnings:
            say(f"Warning: {warning}")
        say(f"Extracting {len(photos) - done_count:,} photos of {split}")
        extraction.run(split, photos, load_network(), warnings)
    return []


def _with_photos(lists: dict[str, list[str]], photo_source: PhotoSource) -> dict[str, list[str]]:
    """Leave out the test sets that have no photo at all, and say so.

    Where no split has one, the place of the photos is wrong. All are then kept, so that their
    missing photos are listed as faults.
    """
    without_photos = []
    for split, lines in lists.items():
        if not any(photo_source.find(image_name(line)) for line in lines):
            without_photos.append(split)
    if len(without_photos) == len(lists):
        return lists
    left_out = [split for split in without_photos if split not in ("train", "val")]
    if left_out:
        say(f"There are no photos of {listed(left_out)}, so no features are made for them.")
    return {split: lines for split, lines in lists.items() if split not in left_out}


def _image_lists(folder: DataFolder, pair: str | None) -> tuple[str | None, dict[str, list[str]]]:
    """Return the corpus's language pair, and each split's image names, from lists and from tables.

    Image lists need no text. So a folder that has only those is accepted, and its pair is None.
    """
    lists = {}
    for split, path in image_lists(folder.root, folder.manifest).items():
        lists[split] = read_aligned([path])[0]

    try:
        pair = pair.lower() if pair else folder.own_pair(SystemOptions().pair)
        corpus = folder.corpus(pair)
    except InputError:
        if pair or not lists:
            raise
        return None, lists

    if isinstance(corpus, Corpus):
        for split in corpus.layout.tables:
            if corpus.image_list(split):
                continue  # a list overrules the table's column
            names = corpus.tables.images(split)
            if names:
                lists[split] = names
    if not lists:
        raise InputError(
            f"{folder.root} lists no images. Name each sentence's photo on its line of "
            "image_splits/<split>.txt, or in a table's column `image`."
        )
    return pair, lists
