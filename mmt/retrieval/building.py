"""From the training data to the pool that a retrieving fusion searches."""

from dataclasses import replace

import numpy as np
import torch

from mmt.config import Options
from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.errors import InputError
from mmt.retrieval.bert import bert_identity
from mmt.retrieval.dense import DenseOptions, HeldOut, Retriever
from mmt.retrieval.pool import Pool, distinct_images
from mmt.retrieval.pretraining import pretrained_retriever
from mmt.store.code import Makers
from mmt.store.source_files import code_behind
from mmt.support.files import digest
from mmt.vision.banks import Bank
from mmt.vision.sources import image_names
from mmt.vision.training_data import TrainingData

RETRIEVER_REVISION = 1
RETRIEVER_MODULES = [__name__, "mmt.trial.data_folder"]  # the latter reads its captions and images


def retriever_identity(options: Options, data: TrainingData) -> str | None:
    if data.real is None or not isinstance(options, DenseOptions):
        return None
    folder, pair, hashed = data.folder, data.pair, options.hashed(without={"bert", "retrieved"})
    content = [folder.captions_digest(pair), data.real.fingerprint("train"), folder.held_out(pair)]
    return digest([RETRIEVER_REVISION, hashed, bert_identity(options.bert), content])


def build_pool(options: Options, data: TrainingData, delivered: Bank, device: torch.device) -> Pool:
    splits = data.real.corpus if data.real else data.folder.splits(data.pair)
    held_out = set(data.folder.held_out(data.pair))
    names, sentences = image_names(splits["train"]), data.sentences
    rows = np.array([row for row, name in enumerate(names) if name not in held_out])
    if not len(rows):
        raise InputError("Every training image is in another split too, so none can be retrieved.")
    first, image_of_caption = distinct_images([names[row] for row in rows])

    retriever = None
    if isinstance(options, DenseOptions) and data.real:
        banks = data.real.banks(["train", "val"])
        image_of_row = dict(zip(rows.tolist(), image_of_caption.tolist(), strict=True))
        captions = [
            caption for caption in data.folder.captions(data.pair) if caption[0] in image_of_row
        ]
        retriever = pretrained_retriever(
            data.shared / str(retriever_identity(options, data)),
            options,
            [text for _, text in captions],
            np.array([image_of_row[row] for row, _ in captions]),
            banks["train"][rows[first]],
            device,
            Makers.of(code_behind(RETRIEVER_MODULES)),
        )
        if "val" in banks:
            retriever = _with_recall(retriever, splits["val"], banks["val"], data.mask)
    kept = [sentences[row] for row in rows]
    return Pool(kept, image_of_caption, delivered[rows[first]], retriever)


def _with_recall(retriever: Retriever, val: Split, images: Bank, mask: Mask) -> Retriever:
    first, image_of_sentence = distinct_images(image_names(val))
    sentences = retriever.encoder.encode(list(map(mask.apply, val.source)))
    return replace(retriever, held_out=HeldOut(sentences, images[first], image_of_sentence))
