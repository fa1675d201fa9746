"""Pre-training the retriever to find a caption's image, once for all the trials that need it.

The retriever's *towers* project BERT's vector of a caption and an image's features into one space.
They are trained with cross-entropy over all the images, to score the caption's own image highest. A
*trial* is one run of one translation model, and `building.py` asks for its retriever here.
"""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from mmt.errors import Damaged, InputError
from mmt.retrieval.bert import SentenceEncoder
from mmt.retrieval.dense import DenseOptions, Retriever, Towers
from mmt.speed.hardware import seed_torch
from mmt.store.code import Makers, write_makers
from mmt.support import hub
from mmt.support.console import track
from mmt.support.files import replacing
from mmt.support.locks import locked
from mmt.support.randomness import stream, stream_seed
from mmt.support.weights import read_weights, write_weights

SEED = 0  # Trials of every seed share one retriever.


def pretrained_retriever(
    folder: Path,
    options: DenseOptions,
    captions: list[str],
    image_of_caption: np.ndarray,
    images: np.ndarray,
    device: torch.device,
    makers: Makers,
) -> Retriever:
    """Return the retriever that is stored in `folder`, after training it if it is not there.

    The first trial to ask trains it, and the others wait for that. `makers` describes the code that
    trains it, and is stored with it, so that a later change to that code is noticed.
    """
    towers = Towers(options, images.shape[1])
    with locked(folder.with_suffix(".lock")):
        if not _is_whole(folder):
            with replacing(folder) as temporary:
                temporary.mkdir()
                _train(temporary, options, captions, image_of_caption, images, device)
                write_makers(temporary, [makers])

    towers.load_state_dict(read_weights(folder / "towers.safetensors"))
    name = str(folder / "bert") if options.fine_tune_bert else options.bert
    return Retriever(SentenceEncoder(name, device), towers, images)


def _is_whole(folder: Path) -> bool:
    """Say whether the folder holds a finished retriever, with none of its files damaged."""
    try:
        read_weights(folder / "towers.safetensors")
        hub.check_files(folder / "bert")
    except (Damaged, FileNotFoundError):
        return False
    return True


def _train(
    folder: Path,
    options: DenseOptions,
    captions: list[str],
    image_of_caption: np.ndarray,
    images: np.ndarray,
    device: torch.device,
) -> None:
    """Train the towers, and BERT too if the options say so, and write them into `folder`."""
    encoder = SentenceEncoder(options.bert, device)
    # A frozen BERT encodes all captions now. One that is trained encodes one, to show its width.
    vectors = encoder.encode(captions[:1] if options.fine_tune_bert else captions)
    if vectors.shape[1] != options.bert_width:
        raise InputError(f"'{options.bert}' needs the key bert_width={vectors.shape[1]}.")
    frozen_vectors = torch.from_numpy(vectors).to(device)
    candidates = torch.from_numpy(images).to(device)
    own_images = torch.from_numpy(image_of_caption).to(device)

    seed_torch(stream_seed(SEED, "retriever"), device)
    towers = Towers(options, images.shape[1]).to(device)
    trained = torch.nn.ModuleList([towers])
    if options.fine_tune_bert:
        trained.append(encoder.network.train())
    optimizer = torch.optim.AdamW(trained.parameters(), options.retriever_rate)

    for rows in track(_batches(options, len(captions)), "Pre-training the retriever"):
        if options.fine_tune_bert:
            sentences = encoder.pooled([captions[row] for row in rows])
        else:
            sentences = frozen_vectors[rows]
        loss = F.cross_entropy(towers(sentences, candidates), own_images[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    write_weights(folder / "towers.safetensors", towers.cpu().state_dict())
    if options.fine_tune_bert:
        encoder.save(folder / "bert")


def _batches(options: DenseOptions, caption_count: int) -> list[torch.Tensor]:
    """Return the captions' indices for every batch of every epoch, shuffled anew in each epoch."""
    batches: list[torch.Tensor] = []
    for epoch in range(options.retriever_epochs):
        generator = stream(SEED, "retriever", epoch)
        order = generator.permutation(caption_count)
        batches += torch.from_numpy(order).split(options.retriever_batch)
    return batches
