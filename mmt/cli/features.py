"""The command `mmt features`, which turns a corpus's photos into the features that models read."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mmt.data.readers.download import data_root
from mmt.support import command_line


def features(
    data: command_line.Data = None,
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
    device: command_line.Device = "auto",
    pair: Annotated[str | None, Option(help="Chooses among tables of several pairs.")] = None,
    side: Annotated[
        int | None,
        Option(min=32, max=2048, help="For detr: resize photos to this many pixels. Default: 512."),
    ] = None,
) -> None:
    """Turn photos into features, which go into the data folder. Run it again to resume."""
    root = data_root(data)

    # This imports torch, which is slow, so a mistyped folder is refused first.
    from mmt.trial.extraction import extract_features

    summary = extract_features(root, images, network, weights, regions, name, device, pair, side)
    print(summary)
