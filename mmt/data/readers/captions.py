"""Multi30k's further English captions (task 2), on which the retriever is pre-trained."""

import html
import re
from pathlib import Path

from mmt.data.corpus import Split
from mmt.data.text import read_aligned

TASK_2 = Path("data/task2")


def _words(sentence: str) -> set[str]:
    return set(re.findall(r"\w+", html.unescape(sentence).lower()))


def extra_captions(root: Path, train: Split) -> list[tuple[int, str]]:
    """Each caption with its image's row. Of an image's captions, the translated one is left out."""
    files = sorted((root / TASK_2 / "raw").glob("train.*.en*"))
    if len(files) < 2 or train.images is None:
        return []
    names, *columns = read_aligned([root / TASK_2 / "image_splits/train_images.txt", *files])
    by_image = dict(zip(names, zip(*columns, strict=True), strict=True))
    captions = []
    for row, (image, sentence) in enumerate(zip(train.images, train.source, strict=True)):
        # By likeness, because some were corrected for translation.
        translated = _words(sentence)
        ranked = sorted(by_image.get(image, []), key=lambda text: len(_words(text) ^ translated))
        captions += [(row, caption) for caption in ranked[1:]]
    return captions
