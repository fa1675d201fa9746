"""Transformer-Tiny as one would write it in plain eager PyTorch: the yardstick on a GPU."""

import math
import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.backbones.transformer import sinusoids
from mmt.data.batching import Batch, shift_right
from mmt.data.vocabulary import PAD

WIDTH, DROPOUT = 128, 0.3


class PlainModel(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, WIDTH)
        nn.init.normal_(self.embedding.weight, std=WIDTH**-0.5)
        self.transformer = nn.Transformer(WIDTH, 4, 4, 4, 256, DROPOUT, batch_first=True)
        self.transformer.encoder.norm = self.transformer.decoder.norm = None
        for module in self.transformer.modules():  # the recipe has no dropout in these places
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = 0.0
        self.positions = nn.Buffer(sinusoids(0, 256, self.embedding.weight))

    def embed(self, tokens: Tensor) -> Tensor:
        words = self.embedding(tokens) * math.sqrt(WIDTH) + self.positions[: tokens.size(1)]
        return F.dropout(words, DROPOUT)

    def forward(self, batch: Batch) -> Tensor:
        padding, length = batch.source == PAD, batch.target.size(1)
        states = self.transformer(
            self.embed(batch.source),
            self.embed(shift_right(batch.target)),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(length, padding.device),
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        logits, target = (
            F.linear(states, self.embedding.weight).flatten(0, 1),
            batch.target.flatten(),
        )
        return F.cross_entropy(
            logits, target, ignore_index=PAD, label_smoothing=0.1, reduction="sum"
        )


class PlainSteps:
    def __init__(self, words: int, bf16: bool) -> None:
        self.model, self.bf16 = PlainModel(words).cuda(), bf16
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, (0.9, 0.98), fused=True)

    def seconds(self, updates: list[list[Batch]]) -> float:
        started = time.perf_counter()
        for batches in updates:
            tokens = sum((batch.target != PAD).sum() for batch in batches)
            for batch in batches:
                with torch.autocast("cuda", torch.bfloat16, enabled=self.bf16):
                    loss = self.model(batch) / tokens
                loss.backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), 25)
            self.optimizer.step()
            self.optimizer.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter() - started
