import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmt.cli import options
from mmt.cli.images import Features, Photos, TrustCode, Weights, open_images
from mmt.data.text import read_aligned
from mmt.data.tokenizing import looks_tokenized


def contrast(
    model: Annotated[Path, Argument(help="A model's folder, or a trial's.")],
    data: Annotated[Path, Option(help="A pair's folder of CoMMuTE, such as CoMMuTE/en-de.")],
    features: Features = None,
    photos: Photos = None,
    weights: Weights = None,
    trust_code: TrustCode = False,
    device: options.Device = "auto",
) -> None:
    """A model's accuracy on a contrastive set. One that ignores the image scores 50."""
    from mmt import api
    from mmt.evaluation.contrastive import contrastive_accuracy
    from mmt.speed.hardware import prepare

    prepare(device, "float32")
    translator = api.load(model, device, trust_code).translator
    first, second = translator.config.system.pair.split("-")
    names = [f"src.{first}", f"correct.{second}", f"incorrect.{second}"]
    columns = read_aligned([data / name for name in names])
    raw = not looks_tokenized(columns[0])
    source, correct, incorrect = (
        [translator.prepared(line, side, raw) for line in lines]
        for side, lines in zip((0, 1, 1), columns, strict=True)
    )
    images = open_images(translator, features, photos, data / "img.order", weights)
    images = translator.checked_images(images, len(source))
    accuracy = contrastive_accuracy(translator, source, correct, incorrect, images)
    print(json.dumps({"accuracy": accuracy, "sentences": len(source)}))
