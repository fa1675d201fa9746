"""Building, from the training data, the pool of images that a retrieving fusion searches.

A *fusion* is the part of a model that brings in images, and `mmt/fusions/retrieving.py` calls this
module. A retrieving fusion looks up training images for each sentence, and never reads a test
sentence's own. One with `DenseOptions` ranks the images with a learned retriever, which is
pre-trained here. The retriever always ranks *real* features. The features that are then *delivered*
to the model may be a *control*, such as noise in their place. A *trial* is one run of one model,
and a *bank* holds a row of features for each sentence.
"""

from dataclasses import replace

import numpy as np
import torch

from mmt.config import Options
from mmt.data.masking import Mask
from mmt.data.split import Split
from mmt.errors import InputError
from mmt.retrieval.bert import bert_identity
from mmt.retrieval.dense import DenseOptions, HeldOut, Retriever
from mmt.retrieval.pool import Pool, distinct_images
from mmt.retrieval.pretraining import pretrained_retriever
from mmt.store.code import Makers
from mmt.store.source_files import code_behind
from mmt.support.files import digest
from mmt.vision.banks import Bank
from mmt.vision.training_data import TrainingData

RETRIEVER_REVISION = 1  # Raise it when pre-training gives other results.
# The code that a stored retriever depends on. The second module reads its captions and images.
RETRIEVER_MODULES = [__name__, "mmt.trial.data_folder"]


def retriever_identity(options: Options, data: TrainingData) -> str | None:
    """Return a hash of all that decides a trial's retriever, or None if it needs no retriever.

    The hash names the retriever's folder, so trials with the same hash share one pre-training.
    """
    if data.real is None or not isinstance(options, DenseOptions):
        return None
    # BERT counts by its content, and the number of images retrieved does not affect pre-training.
    settings = options.hashed(without={"bert", "retrieved"})
    content = [
        data.folder.captions_digest(data.pair),
        data.real.fingerprint("train"),
        data.folder.held_out(data.pair),
    ]
    return digest([RETRIEVER_REVISION, settings, bert_identity(options.bert), content])


def build_pool(options: Options, data: TrainingData, delivered: Bank, device: torch.device) -> Pool:
    """Gather the training images that may be retrieved, with their sentences and any retriever.

    `delivered` has the features of each training row, as the model is to receive them.
    """
    splits = data.real.corpus if data.real else data.folder.splits(data.pair)
    names = splits["train"].image_names
    rows = _retrievable_rows(names, data)
    first_positions, image_of_caption = distinct_images([names[row] for row in rows])
    image_rows = rows[first_positions]  # one training row for each image of the pool

    retriever = None
    if isinstance(options, DenseOptions) and data.real:
        banks = data.real.banks(["train", "val"])
        image_of_row = dict(zip(rows.tolist(), image_of_caption.tolist(), strict=True))
        retriever = _retriever(options, data, image_of_row, banks["train"][image_rows], device)
        if "val" in banks:
            retriever = _with_validation(retriever, splits["val"], banks["val"], data.mask)

    sentences = data.sentences
    captions = [sentences[row] for row in rows]
    return Pool(captions, image_of_caption, delivered[image_rows], retriever)


def _retrievable_rows(names: list[str], data: TrainingData) -> np.ndarray:
    """Return the training rows whose images are in no other split.

    Retrieving any other row could hand a test sentence its own image.
    """
    held_out = set(data.folder.held_out(data.pair))
    rows = [row for row, name in enumerate(names) if name not in held_out]
    if not rows:
        raise InputError("Every training image is in another split too, so none can be retrieved.")
    return np.array(rows)


def _retriever(
    options: DenseOptions,
    data: TrainingData,
    image_of_row: dict[int, int],
    images: np.ndarray,
    device: torch.device,
) -> Retriever:
    """Load or pre-train the retriever, on every caption that the corpus has of the pool's images.

    `image_of_row` gives, for each retrievable training row, its image's place among `images`.
    """
    captions = []
    image_of_caption = []
    for row, caption in data.folder.captions(data.pair):
        if row in image_of_row:
            captions.append(caption)
            image_of_caption.append(image_of_row[row])

    folder = data.shared / str(retriever_identity(options, data))
    makers = Makers.of(code_behind(RETRIEVER_MODULES))
    return pretrained_retriever(
        folder, options, captions, np.array(image_of_caption), images, device, makers
    )


def _with_validation(retriever: Retriever, val: Split, images: Bank, mask: Mask) -> Retriever:
    """Attach the validation sentences and their images, on which recall is measured."""
    image_rows, image_of_sentence = distinct_images(val.image_names)
    masked = [mask.apply(sentence) for sentence in val.source]
    vectors = retriever.encoder.encode(masked)
    return replace(retriever, held_out=HeldOut(vectors, images[image_rows], image_of_sentence))
