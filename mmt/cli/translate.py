"""`mmt translate` and `mmt contrast`: the commands that use a trained model.

`mmt translate` works block by block, so that it can answer a pipe as lines arrive, and can take a
file of any size. Torch is imported only once the arguments have been checked.

`mmt contrast` scores a model on a *contrastive set*, whose ambiguous sentences each have a
translation that fits the image and one that does not. A `Bank` holds image features, with a row for
each line.
"""

import json
import sys
from collections.abc import Iterable, Iterator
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
    from mmt.translation.trained_model import Translation
    from mmt.translation.translator import Translator
    from mmt.vision.banks import Bank

BLOCK_LINES = 1000  # the most that are translated at once


def translate(
    model: Annotated[Path, Argument(help="A model's folder, or a trial's.")],
    source: Annotated[Path | None, Option("--input", help="The text. Default: stdin.")] = None,
    raw: Annotated[
        bool, Option("--raw", help="The input is raw text. Detokenise the output.")
    ] = False,
    features: Features = None,
    photos: Photos = None,
    image_list: Annotated[Path | None, Option(help="Names each line's photo.")] = None,
    weights: Weights = None,
    beam: Annotated[
        int | None, Option(min=1, max=1000, help="Its width. Default: as trained.")
    ] = None,
    n_best: Annotated[
        int | None,
        Option(
            min=1, max=1000, help="Print so many translations of each line, with scores, as JSON."
        ),
    ] = None,
    gates: Annotated[
        bool,
        Option("--gates", help="Print how much of the image each source word lets in, as JSON."),
    ] = False,
    trust_code: TrustCode = False,
    device: command_line.Device = "auto",
    objects: Objects = None,
    precision: Annotated[
        str, Option(help="float32, bf16, or auto: bf16 where the hardware has it.")
    ] = "float32",
    any_features: AnyFeatures = False,
) -> None:
    """Translate text with a trained model. Each line of the input gives one line of output."""
    if not model.expanduser().is_dir():
        raise InputError(f"{model} is not a model folder.")

    from mmt import api
    from mmt.speed.hardware import prepare
    from mmt.translation.images import check_features, open_images, unless_meant
    from mmt.translation.translator import TooManySubwords

    prepare(device, "float32")
    trained = api.load(model, device, trust_code, precision)
    translator = trained.translator
    raw = raw or translator.cased

    images = open_images(translator, features, photos, image_list, weights, objects)
    features_file = features or objects
    _tell_of_unused_options(images, features, photos, image_list, features_file)
    seen_features = None  # what the model knows of the features that it was trained and tested on
    if features_file and images and not any_features:
        check_features(translator, model.expanduser(), features_file, images, image_list)
        seen_features = trained.seen

    name = str(source or "stdin")
    lines_done = 0
    has_told_of_marks = False
    for block in _input_blocks(source, name, images, features_file or image_list):
        has_told_of_marks = has_told_of_marks or _tell_of_marks(block, name, translator)
        block_images = _images_of_lines(images, lines_done, len(block))
        if seen_features and features_file and block_images:
            sources = [translator.prepared(line, 0, raw) for line in block]
            with unless_meant():
                seen_features.check_order(sources, block_images, features_file)
        try:
            translations = trained.translate(
                block,
                block_images,
                raw=raw,
                beam=beam,
                n_best=n_best or 1,
                gates=gates,
                any_features=True,  # They were checked above, with their file's name.
            )
        except TooManySubwords as error:
            line_number = lines_done + error.row + 1
            raise InputError(f"{name}, line {line_number}: {error.cause}") from None
        _write_translations(translations, as_json=bool(n_best or gates))

        thousands_before = lines_done // BLOCK_LINES
        lines_done += len(block)
        if lines_done // BLOCK_LINES > thousands_before:
            say(f"{lines_done:,} lines")


def _tell_of_unused_options(
    images: "Bank | None",
    features: Path | None,
    photos: Path | None,
    image_list: Path | None,
    features_file: Path | None,
) -> None:
    """Say so if the user gave images, or a list of them, that will have no effect."""
    from mmt.vision.image_records import record_path

    features_name_their_images = features_file and record_path(features_file).exists()
    if (features or photos) and images is None:
        say("This model reads no image of the sentence's own, so those given are not used.")
    elif image_list and not photos and not features_name_their_images:
        say("--image-list has no effect without --images, or features that record their images.")


def _input_blocks(
    source: Path | None, name: str, images: "Bank | None", images_file: Path | None
) -> Iterator[list[str]]:
    """Yield the input as it arrives, in blocks. With images, it must have a line for each."""
    with open_bytes(source) if source else nullcontext(sys.stdin.buffer) as file:
        if images is None:
            arriving = arriving_lines(file, name)
        else:
            arriving = counted_blocks(file, name, len(images), images_file)
        for lines in arriving:
            for start in range(0, len(lines), BLOCK_LINES):
                yield lines[start : start + BLOCK_LINES]


def _images_of_lines(images: "Bank | None", first: int, count: int) -> "Bank | None":
    """Return the images of `count` lines, from line `first` on, counting from 0."""
    import numpy as np

    if not images:
        return None
    # Only blank lines lie past the last row, and they read nothing.
    rows = np.arange(first, first + count).clip(max=len(images) - 1)
    return images.taken(rows)


def _write_translations(translations: Iterable["Translation"], as_json: bool) -> None:
    """Write a line for each translation, in UTF-8 whatever the locale, and send them at once."""
    for translation in translations:
        line = translation.text
        if as_json:
            line = json.dumps(asdict(translation), ensure_ascii=False)
        sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def _tell_of_marks(lines: list[str], name: str, translator: "Translator") -> bool:
    """Tell the user what becomes of input that is cut into subwords, as with `@@`.

    Returns whether any of these lines is cut so, which lets the caller say this only once.
    """
    marks_by_line = (marks_in([line]) for line in lines)
    marks = next(filter(None, marks_by_line), None)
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
