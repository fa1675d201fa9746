import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmt.cli import options
from mmt.cli.images import (
    AnyFeatures,
    Features,
    Objects,
    Photos,
    TrustCode,
    Weights,
    check_features,
    open_images,
)


def contrast(
    model: Annotated[Path, Argument(help="A model's folder, or a trial's.")],
    data: Annotated[Path, Option(help="A pair's folder of CoMMuTE, such as CoMMuTE/en-de.")],
    features: Features = None,
    photos: Photos = None,
    weights: Weights = None,
    trust_code: TrustCode = False,
    device: options.Device = "auto",
    objects: Objects = None,
    any_features: AnyFeatures = False,
) -> None:
    """A model's accuracy on a contrastive set. One that ignores the image scores 50."""
    from mmt import api
    from mmt.evaluation.contrastive import read_contrasts
    from mmt.scoring.contrastive import accuracy_interval
    from mmt.speed.hardware import prepare

    prepare(device, "float32")
    translator = api.load(model, device, trust_code).translator
    contrasts = read_contrasts(data, translator.config.system.pair)
    images = open_images(translator, features, photos, data / "img.order", weights, objects)
    if features and images and not any_features:
        check_features(translator, model.expanduser(), features, images, data / "img.order")
    hits = contrasts.hits(translator, images)
    accuracy, low, high = accuracy_interval(hits[None], contrasts.source)
    print(json.dumps({"accuracy": accuracy, "sentences": len(hits), "low": low, "high": high}))
