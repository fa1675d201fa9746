"""Pre-training the dense retriever to find a caption's image, once for all trials that need it."""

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

SEED = 0  # trials of every seed share one retriever


def pretrained_retriever(
    folder: Path,
    options: DenseOptions,
    captions: list[str],
    image_of_caption: np.ndarray,
    images: np.ndarray,
    device: torch.device,
    makers: Makers,
) -> Retriever:
    """The retriever stored in `folder`. The first to ask trains it, and the rest wait."""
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
    encoder = SentenceEncoder(options.bert, device)
    vectors = encoder.encode(captions[:1] if options.fine_tune_bert else captions)
    if vectors.shape[1] != options.bert_width:
        raise InputError(f"'{options.bert}' needs the key bert_width={vectors.shape[1]}.")
    frozen, candidates, wanted = (
        torch.from_numpy(part).to(device) for part in (vectors, images, image_of_caption)
    )
    seed_torch(stream_seed(SEED, "retriever"), device)
    towers = Towers(options, images.shape[1]).to(device)
    trained = [towers, encoder.network.train()] if options.fine_tune_bert else [towers]
    optimizer = torch.optim.AdamW(torch.nn.ModuleList(trained).parameters(), options.retriever_rate)

    orders = (
        torch.from_numpy(stream(SEED, "retriever", epoch).permutation(len(captions)))
        for epoch in range(options.retriever_epochs)
    )
    batches = [rows for order in orders for rows in order.split(options.retriever_batch)]
    for rows in track(batches, "Pre-training the retriever"):
        if options.fine_tune_bert:
            sentences = encoder.pooled([captions[row] for row in rows])
        else:
            sentences = frozen[rows]
        F.cross_entropy(towers(sentences, candidates), wanted[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()

    write_weights(folder / "towers.safetensors", towers.cpu().state_dict())
    if options.fine_tune_bert:
        encoder.save(folder / "bert")
