"""The command `mmt features`, which turns a corpus's photos into the features that models read."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mmt.data.readers.download import data_root
from mmt.support import command_line


def features(
    data: command_line.Data = None,
    images: Annotated[
        Path | None,
        Option(
            help="The folder, zip file or tar file that holds the photos. By default they are "
            "looked for in the data folder."
        ),
    ] = None,
    network: Annotated[
        str,
        Option(help="The vision network: resnet, vit, clip or siglip, or detr to detect objects."),
    ] = "resnet",
    weights: Annotated[
        str | None,
        Option(help="The network's weights: a file, a folder or a name on the Hugging Face hub."),
    ] = None,
    regions: Annotated[
        str | None,
        Option(
            help="Also write a vector for each region of a photo. Give res5c or res4f for resnet, "
            "and patches for vit, clip or siglip."
        ),
    ] = None,
    name: Annotated[
        str | None,
        Option(
            help="The name of this set, which you then give to the key `features` or `objects`. "
            "By default it is the network's name."
        ),
    ] = None,
    device: command_line.Device = "auto",
    pair: Annotated[
        str | None,
        Option(help="The language pair, such as en-hi, if the corpus has tables for several."),
    ] = None,
    side: Annotated[
        int | None,
        Option(
            min=32,
            max=2048,
            help="For detr, resize each photo to a square of this many pixels. The default is 512.",
        ),
    ] = None,
) -> None:
    """Turn photos into features, which go into the data folder. Run it again to resume."""
    root = data_root(data)

    # This imports torch, which is slow, so a mistyped folder is refused first.
    from mmt.trial.extraction import extract_features

    summary = extract_features(root, images, network, weights, regions, name, device, pair, side)
    print(summary)
