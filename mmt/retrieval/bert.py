"""Turning sentences into vectors with BERT, for the retriever that finds images for a sentence.

A sentence's vector is BERT's pooled output.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmt.data.cache import remembered, remembered_array
from mmt.data.masking import MASK
from mmt.errors import InputError
from mmt.support import hub
from mmt.support.console import track
from mmt.support.files import digest, file_digest

BATCH_SENTENCES = 64
MAX_TOKENS = 128


def bert_identity(name: str) -> str:
    """Return what stands for this BERT in ids and cache keys: its hub name, or its folder's hash.

    A folder counts by its content, so that it can be moved, and so that an edit is noticed.
    """
    folder = Path(name)
    if not folder.is_dir():
        return name
    files = [path for path in sorted(folder.iterdir()) if path.is_file()]
    return digest([file_digest(file) for file in files])


class SentenceEncoder:
    """A BERT, named by a hub name or a folder. It is loaded only when it is first needed."""

    def __init__(
        self, name: str, device: torch.device, remember: bool = True, trust_code: bool = False
    ) -> None:
        """With `remember`, each list of sentences is encoded once and kept in the user's cache."""
        self.name = name
        self.device = device
        self.remember = remember
        self.trust_code = trust_code

    @cached_property
    def network(self) -> Any:
        """The model itself. Loading it refuses one that lacks some of its trained weights."""
        return hub.trained_model(self.name, trust_code=self.trust_code).to(self.device)

    @cached_property
    def tokenizer(self) -> Any:
        return hub.load("AutoTokenizer", self.name, self.trust_code)

    def pooled(self, sentences: list[str]) -> Tensor:
        """Run BERT on one batch, and return its (sentences, width) output with its gradient."""
        # Our mark for a hidden source word becomes BERT's own.
        mask_token = self.tokenizer.mask_token or MASK
        texts = [sentence.replace(MASK, mask_token) for sentence in sentences]
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        outputs = self.network(**tokens.to(self.device))
        pooled = getattr(outputs, "pooler_output", None)
        if pooled is None:
            raise InputError(f"'{self.name}' has no pooler. Choose a BERT that has one.")
        return pooled

    def encode(self, sentences: list[str]) -> np.ndarray:
        """Return the vectors of any number of sentences, from the cache if they are in it."""
        if not self.remember:
            return self._encode(sentences)

        identity = bert_identity(self.name)
        # Load each BERT at least once, since loading checks its weights. The first release did not
        # check them, and may have cached the vectors of a random pooler.
        remembered("bert-loaded", identity, lambda: [type(self.network).__name__])

        def write_vectors(path: Path) -> None:
            np.save(path, self._encode(sentences))

        key = [identity, sentences, file_digest(Path(__file__))]
        cached_file = remembered_array("bert", key, write_vectors)
        return np.load(cached_file).astype(np.float32, copy=False)

    @torch.no_grad()
    def _encode(self, sentences: list[str]) -> np.ndarray:
        """Compute the vectors, once for each distinct sentence, in batches of similar length."""
        distinct = sorted(set(sentences), key=lambda sentence: (len(sentence.split()), sentence))
        vector_of: dict[str, np.ndarray] = {}
        for start in track(range(0, len(distinct), BATCH_SENTENCES), "Encoding with BERT"):
            batch = distinct[start : start + BATCH_SENTENCES]
            vectors = self.pooled(batch).cpu().numpy()
            vector_of.update(zip(batch, vectors, strict=True))
        return np.stack([vector_of[sentence] for sentence in sentences])

    def save(self, folder: Path) -> None:
        """Write the model and its tokenizer to a folder, which can then serve as a `name`."""
        with hub.quiet():
            self.network.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
