"""Reads Multi30k's further English captions, on which the image retriever is pre-trained.

The corpus's task 2 gives five independent captions of each training image. One of them was
translated, and is the source sentence that a model trains on. The other four are read here.

The retriever is the network with which some models find images that fit a sentence.
"""

import html
import re
from pathlib import Path

from mmt.data.split import Split
from mmt.data.text import read_aligned

TASK_2 = Path("data/task2")


def extra_captions(root: Path, train: Split) -> list[tuple[int, str]]:
    """Return pairs of a row of the training split and a further caption of that row's image.

    The list is empty for a corpus that has no such captions.
    """
    caption_files = sorted((root / TASK_2 / "raw").glob("train.*.en*"))
    if len(caption_files) < 2 or train.images is None:
        return []
    image_list = root / TASK_2 / "image_splits/train_images.txt"
    images, *columns = read_aligned([image_list, *caption_files])
    captions_by_image = {}
    for row, image in enumerate(images):
        captions_by_image[image] = [column[row] for column in columns]

    further_captions = []
    for row, (image, sentence) in enumerate(zip(train.images, train.source, strict=True)):
        for caption in _without_translated(captions_by_image.get(image, []), sentence):
            further_captions.append((row, caption))
    return further_captions


def _without_translated(captions: list[str], source: str) -> list[str]:
    """Return an image's captions without the one that became this source sentence.

    That caption is taken to be the most similar one. It need not equal the source, since some
    captions were corrected for translation.
    """
    source_words = _words(source)

    def unshared_word_count(caption: str) -> int:
        return len(_words(caption).symmetric_difference(source_words))

    most_similar_first = sorted(captions, key=unshared_word_count)
    return most_similar_first[1:]


def _words(sentence: str) -> set[str]:
    """Return a sentence's words, in a way that is the same for raw and for tokenised text."""
    return set(re.findall(r"\w+", html.unescape(sentence).lower()))
