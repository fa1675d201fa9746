import re
from pathlib import Path
from typing import Annotated

from typer import Option

from mmt.cli import options
from mmt.errors import InputError, unknown
from mmt.support.console import say

REGIONS = {"resnet": {"res5c": "res5crelu", "res4f": "res4frelu"}}
LISTED_FAULTS = 50


def features(
    data: Annotated[Path, Option(envvar="MMT_DATA", help="The corpus. Features go into it.")],
    images: Annotated[Path, Option(help="The folder of photos.")],
    network: Annotated[str, Option(help="resnet, vit or clip.")] = "resnet",
    weights: Annotated[str | None, Option(help="A file, a folder or a hub name.")] = None,
    regions: Annotated[
        str | None, Option(help="Also write regions: res5c or res4f of ResNet, else patches.")
    ] = None,
    name: Annotated[
        str | None, Option(help="The value of the `features` key. Default: the network.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Turn photos into features. Run it again to resume."""
    from mmt.data.corpus import image_lists
    from mmt.data.manifest import read_manifest
    from mmt.data.text import read_aligned
    from mmt.speed.hardware import prepare
    from mmt.vision.extraction import Extraction, describe_origin
    from mmt.vision.networks import DEFAULT_WEIGHTS, load_extractor
    from mmt.vision.photos import photo_faults
    from mmt.vision.sources import CONTROLS

    network, name = network.lower().removesuffix("50"), (name or network).lower()
    if network not in DEFAULT_WEIGHTS:
        raise unknown("network", network, DEFAULT_WEIGHTS)
    layers = REGIONS.get(network, {"patches": "patches"})
    if regions and regions.lower() not in layers:
        raise unknown(f"regions of {network}:", regions, layers)
    if name in CONTROLS or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"'{name}' cannot name a set: it is a control, or not one plain word.")
    if not images.is_dir():
        raise InputError(f"The folder of photos {images} does not exist.")
    lists = image_lists(data, read_manifest(data))
    if not lists:
        raise InputError(f"{data} lists no images. Name one a line in image_splits/<split>.txt.")
    origin = describe_origin(network, weights or DEFAULT_WEIGHTS[network])
    wanted = ["avgpool", *([layers[regions.lower()]] if regions else [])]
    extraction, extractor, faults = Extraction(data, name, origin, wanted), None, []
    for split, path in lists.items():
        photos = [images / line.partition("#")[0] for line in read_aligned([path])[0]]
        done = min(extraction.rows_done(split, photos).values())
        if found := photo_faults(photos[done:]):
            more = [f"and {len(found) - LISTED_FAULTS:,} more"] * (len(found) > LISTED_FAULTS)
            faults += [f"{split} is not extracted:", *found[:LISTED_FAULTS], *more]
            continue
        if done < len(photos):
            say(f"Extracting {len(photos) - done:,} photos of {split}")
            extractor = extractor or load_extractor(
                network, origin["weights"], prepare(device, "float32").device
            )
            extraction.run(split, photos, extractor)
    if faults:
        raise InputError("\n".join(faults))
    print(f"{extraction.folder} is complete. Use it with --set features={name}.")
