"""Sentences to BERT's pooled output."""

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
    """A hub name stands for itself, and a folder for its content."""
    if not Path(name).is_dir():
        return name
    return digest([file_digest(file) for file in sorted(Path(name).iterdir()) if file.is_file()])


class SentenceEncoder:
    def __init__(
        self, name: str, device: torch.device, remember: bool = True, trust_code: bool = False
    ) -> None:
        """With `remember`, each list of sentences is encoded once and kept in the user's cache."""
        self.name, self.device, self.remember = name, device, remember
        self.trust_code = trust_code

    @cached_property
    def network(self) -> Any:
        return hub.trained_model(self.name, trust_code=self.trust_code).to(self.device)

    @cached_property
    def tokenizer(self) -> Any:
        return hub.load("AutoTokenizer", self.name, self.trust_code)

    def pooled(self, sentences: list[str]) -> Tensor:
        texts = [
            sentence.replace(MASK, self.tokenizer.mask_token or MASK) for sentence in sentences
        ]
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        pooled = getattr(self.network(**tokens.to(self.device)), "pooler_output", None)
        if pooled is None:
            raise InputError(f"'{self.name}' has no pooler. Choose a BERT that has one.")
        return pooled

    def encode(self, sentences: list[str]) -> np.ndarray:
        if not self.remember:
            return self._encode(sentences)
        key = [bert_identity(self.name), sentences, file_digest(Path(__file__))]
        # Loading checks its weights. The first release cached a random pooler's vectors too.
        remembered("bert-loaded", key[0], lambda: [type(self.network).__name__])
        path = remembered_array("bert", key, lambda path: np.save(path, self._encode(sentences)))
        return np.load(path).astype(np.float32, copy=False)

    @torch.no_grad()
    def _encode(self, sentences: list[str]) -> np.ndarray:
        distinct = sorted(set(sentences), key=lambda sentence: (len(sentence.split()), sentence))
        vectors: dict[str, np.ndarray] = {}
        for start in track(range(0, len(distinct), BATCH_SENTENCES), "Encoding with BERT"):
            batch = distinct[start : start + BATCH_SENTENCES]
            vectors.update(zip(batch, self.pooled(batch).cpu().numpy(), strict=True))
        return np.stack([vectors[sentence] for sentence in sentences])

    def save(self, folder: Path) -> None:
        with hub.quiet():
            self.network.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
