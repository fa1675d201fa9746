"""`mmt translate` and `mmt contrast`: the commands that use a trained model."""

import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mmt.cli.arriving import counted_blocks
from mmt.cli.options import AnyFeatures, Features, Objects, Photos, TrustCode, Weights
from mmt.data.marks import marks_in
from mmt.data.text import arriving_lines, open_bytes
from mmt.errors import InputError
from mmt.support import command_line
from mmt.support.console import say

if TYPE_CHECKING:
    from mmt.translation.translator import Translator
    from mmt.vision.banks import Bank

BLOCK_LINES = 1000


def translate(
    model: Annotated[Path, Argument(help="A model's folder, or a trial's.")],
    source: Annotated[Path | None, Option("--input", help="Default: stdin.")] = None,
    raw: Annotated[
        bool, Option("--raw", help="The input is raw text. Detokenise the output.")
    ] = False,
    features: Features = None,
    photos: Photos = None,
    image_list: Annotated[Path | None, Option(help="Names each line's photo.")] = None,
    weights: Weights = None,
    beam: Annotated[int | None, Option(min=1, max=1000, help="Default: as trained.")] = None,
    n_best: Annotated[int | None, Option(min=1, max=1000, help="With scores, as JSON.")] = None,
    gates: Annotated[bool, Option("--gates", help="Each source word's gate, as JSON.")] = False,
    trust_code: TrustCode = False,
    device: command_line.Device = "auto",
    objects: Objects = None,
    precision: Annotated[
        str, Option(help="float32, bf16, or auto: bf16 where the hardware has it.")
    ] = "float32",
    any_features: AnyFeatures = False,
) -> None:
    """Translate text: one line out for each line in."""
    if not model.expanduser().is_dir():
        raise InputError(f"{model} is not a model folder.")

    import numpy as np

    from mmt import api
    from mmt.speed.hardware import prepare
    from mmt.translation.images import check_features, open_images, unless_meant
    from mmt.translation.translator import TooManySubwords
    from mmt.vision.image_records import record_path

    prepare(device, "float32")
    trained, name = api.load(model, device, trust_code, precision), str(source or "stdin")
    translator, raw = trained.translator, raw or trained.translator.cased
    images = open_images(translator, features, photos, image_list, weights, objects)
    stored = features or objects
    if (features or photos) and images is None:
        say("This model reads no image of the sentence's own, so those given are not used.")
    elif image_list and not photos and not (stored and record_path(stored).exists()):
        say("--image-list has no effect without --images, or features that record their images.")
    seen = None
    if stored and images and not any_features:
        check_features(translator, model.expanduser(), stored, images, image_list)
        seen = trained.seen
    with open_bytes(source) if source else nullcontext(sys.stdin.buffer) as file:
        arriving, done, marked = arriving_lines(file, name), 0, False
        if images is not None:
            arriving = counted_blocks(file, name, len(images), stored or image_list)
        parts = (
            lines[start : start + BLOCK_LINES]
            for lines in arriving
            for start in range(0, len(lines), BLOCK_LINES)
        )
        for block in parts:
            marked = marked or _tell_of_marks(block, name, translator)
            rows = np.arange(done, done + len(block))
            # Only blank lines lie past the last row, and they read nothing.
            given = images.taken(rows.clip(max=len(images) - 1)) if images else None
            if seen and stored and given:
                with unless_meant():
                    seen.check_order([translator.prepared(x, 0, raw) for x in block], given, stored)
            try:
                found = trained.translate(
                    block,
                    given,
                    raw=raw,
                    beam=beam,
                    n_best=n_best or 1,
                    gates=gates,
                    any_features=True,  # they were checked above, with their file's name
                )
            except TooManySubwords as error:
                raise InputError(f"{name}, line {done + error.row + 1}: {error.cause}") from None
            for translation in found:
                line = (
                    json.dumps(asdict(translation), ensure_ascii=False)
                    if n_best or gates
                    else translation.text
                )
                sys.stdout.buffer.write(f"{line}\n".encode())
            sys.stdout.buffer.flush()
            if (done + len(block)) // BLOCK_LINES > done // BLOCK_LINES:
                say(f"{done + len(block):,} lines")
            done += len(block)


def _tell_of_marks(lines: list[str], name: str, translator: "Translator") -> bool:
    """Whether any line is cut into subwords."""
    marks = next(filter(None, (marks_in([line]) for line in lines)), None)
    if marks and translator.joins_subwords:
        say(f"{name}: subwords marked with {marks.sign} are joined into words.")
    elif marks:
        say(
            f"Warning: {name} looks cut into subwords with {marks.sign}, which this model takes as "
            "text. Unless it was trained on such text, give it whole words."
        )
    return marks is not None


def contrast(
    model: Annotated[Path, Argument(help="A model's folder, or a trial's.")],
    data: Annotated[Path, Option(help="The set's folder, such as CoMMuTE/en-de or DejaVu's.")],
    features: Features = None,
    photos: Photos = None,
    weights: Weights = None,
    trust_code: TrustCode = False,
    device: command_line.Device = "auto",
    objects: Objects = None,
    any_features: AnyFeatures = False,
) -> None:
    """Give a model's accuracy on a contrastive set. A model that ignores the image scores 50."""
    from mmt import api
    from mmt.scoring.contrastive import accuracy_interval
    from mmt.speed.hardware import prepare
    from mmt.translation.images import check_features, open_images
    from mmt.trial.contrastive_set import ContrastiveSet

    if features and photos:
        raise InputError("Give --features or --images, not both.")
    prepare(device, "float32")
    translator = api.load(model, device, trust_code).translator
    pair = translator.config.system.pair
    contrastive = ContrastiveSet(str(data), str(photos) if photos else None, weights)
    sentences = contrastive.sentences(pair)

    image_list = contrastive.image_list(pair)
    if translator.needs_images and not (features or objects):
        images: Bank | None = contrastive.features_of_photos(translator)
    else:
        images = open_images(translator, features, photos, image_list, weights, objects)
    if features and images and not any_features:
        check_features(translator, model.expanduser(), features, images, image_list)

    hits = sentences.hits(translator, images)
    accuracy, low, high = accuracy_interval(hits[None], sentences.source)
    print(json.dumps({"accuracy": accuracy, "sentences": len(hits), "low": low, "high": high}))
