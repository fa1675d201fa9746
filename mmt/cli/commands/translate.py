import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import IO, Annotated

from typer import Argument, Option

from mmt.cli import options
from mmt.cli.images import Features, Photos, TrustCode, Weights, open_images
from mmt.data.text import open_bytes, stream_lines
from mmt.data.tokenizing import looks_tokenized
from mmt.errors import InputError
from mmt.support.console import say

BLOCK_LINES = 1000


def translate(
    model: Annotated[Path, Argument(help="A model's folder, or a trial's.")],
    source: Annotated[Path | None, Option("--input", help="Default: stdin.")] = None,
    raw: Annotated[
        bool, Option("--raw", help="Lower-case and tokenise the input; detokenise the output.")
    ] = False,
    features: Features = None,
    photos: Photos = None,
    image_list: Annotated[Path | None, Option(help="Names each line's photo.")] = None,
    weights: Weights = None,
    beam: Annotated[int | None, Option(min=1, max=1000, help="Default: as trained.")] = None,
    n_best: Annotated[int | None, Option(min=1, max=1000, help="With scores, as JSON.")] = None,
    gates: Annotated[bool, Option("--gates", help="Each source word's gate, as JSON.")] = False,
    trust_code: TrustCode = False,
    device: options.Device = "auto",
) -> None:
    """Translate text: one line out for each line in."""
    import numpy as np

    from mmt import api
    from mmt.speed.hardware import prepare

    prepare(device, "float32")
    trained, name = api.load(model, device, trust_code), str(source or "stdin")
    images = open_images(trained.translator, features, photos, image_list, weights)
    if (features or photos) and images is None:
        say("This model reads no image of the sentence's own, so those given are not used.")
    with ExitStack() as stack:
        file = stack.enter_context(open_bytes(source)) if source else sys.stdin.buffer
        if images is not None:  # count first: a row too few or too many may shift them all
            file = _spooled(file, stack.enter_context(tempfile.TemporaryFile()))
            _check_count(stream_lines(file, name), len(images), name, features or image_list)
            file.seek(0)
        lines, done = stream_lines(file, name), 0
        while block := list(islice(lines, 1 if file.isatty() else BLOCK_LINES)):
            if not done and looks_tokenized(block) is raw and not trained.translator.characters:
                say(f"Warning: {name} looks {'tokenised; drop' if raw else 'raw; pass'} --raw.")
            rows = np.arange(done, done + len(block))
            # Only blank lines lie past the last row, and they read nothing.
            given = images.taken(rows.clip(max=len(images) - 1)) if images else None
            found = trained.translate(
                block, given, raw=raw, beam=beam, n_best=n_best or 1, gates=gates
            )
            for each in found:
                line = (
                    json.dumps(asdict(each), ensure_ascii=False) if n_best or gates else each.text
                )
                sys.stdout.buffer.write(f"{line}\n".encode())
            sys.stdout.buffer.flush()
            done += len(block)
            if len(block) == BLOCK_LINES:
                say(f"{done:,} lines")


def _spooled(file: IO[bytes], copy: IO[bytes]) -> IO[bytes]:
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def _check_count(lines: Iterator[str], rows: int, name: str, images: Path | None) -> None:
    count = filled = 0
    for count, line in enumerate(lines, 1):
        filled = count if line else filled
    if not filled <= rows <= count:
        raise InputError(f"{name} has {count} lines, but {images} has {rows} images.")
