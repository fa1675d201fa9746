import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mmt.cli import options
from mmt.errors import InputError, unknown
from mmt.support.console import say

if TYPE_CHECKING:
    from mmt.trial.data_folder import DataFolder

REGIONS = {"resnet": {"res5c": "res5crelu", "res4f": "res4frelu"}}
LISTED_FAULTS = 50


def features(
    data: Annotated[Path, Option(envvar="MMT_DATA", help="The corpus. Features go into it.")],
    images: Annotated[
        Path | None, Option(help="A folder, zip or tar of photos. Default: the corpus's own.")
    ] = None,
    network: Annotated[
        str, Option(help="resnet, vit, clip, siglip, or detr for objects.")
    ] = "resnet",
    weights: Annotated[str | None, Option(help="A file, a folder or a hub name.")] = None,
    regions: Annotated[
        str | None, Option(help="Also write regions: res5c or res4f of ResNet, else patches.")
    ] = None,
    name: Annotated[
        str | None,
        Option(help="The value of the key `features` or `objects`. Default: the network."),
    ] = None,
    device: options.Device = "auto",
    pair: Annotated[str | None, Option(help="Chooses among tables of several pairs.")] = None,
    side: Annotated[
        int | None,
        Option(min=32, max=2048, help="For detr: resize photos to this many pixels. Default: 512."),
    ] = None,
) -> None:
    """Turn photos into features. Run it again to resume."""
    from mmt.data.album import Album
    from mmt.speed.hardware import prepare
    from mmt.trial.data_folder import DataFolder
    from mmt.vision import objects
    from mmt.vision.detection import side_of
    from mmt.vision.extraction import Extraction, describe_origin, named_weights
    from mmt.vision.networks import DEFAULT_WEIGHTS, load_extractor, revision_of
    from mmt.vision.photos import check_boxes, photo_faults
    from mmt.vision.sources import CONTROLS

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
    folder = DataFolder(options.data_root(data))
    pair, lists = _image_lists(folder, pair)
    album = Album.at([images]) if images else folder.album(pair)
    if not album:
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
    for split, lines in lists.items():
        photos = album.photos(lines)
        done = min(extraction.rows_done(split, photos).values())
        if found := photo_faults(photos[done:]):
            more = [f"and {len(found) - LISTED_FAULTS:,} more"] * (len(found) > LISTED_FAULTS)
            faults += [f"{split} is not extracted:", *found[:LISTED_FAULTS], *more]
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
    print(f"{extraction.folder} is complete. Use it with --set {key}={name}.")


def _image_lists(folder: "DataFolder", pair: str | None) -> tuple[str | None, dict[str, list[str]]]:
    """Each split's image names, from lists and from tables. Lists need no text, and so no pair."""
    from mmt.config import System
    from mmt.data.corpus import Corpus, image_lists
    from mmt.data.text import read_aligned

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
