"""The keys and values that a Transformer decoder keeps from its earlier steps.

Beam search reorders its hypotheses at every step, and moving their keys and values along with them
is slow. So here each step's keys and values are written once, into numbered *slots*, and never
move. A hypothesis holds the numbers of its slots, and the search reorders only those numbers.

In shapes, B is the number of hypotheses, T of steps so far and H of heads, and D is the width.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mmt.speed import kernels
from mmt.speed.attention import attend

STEPS_PER_GROWTH = 16  # the further steps that there is room for, each time the storage grows


class Past(NamedTuple):
    """One decoder layer's keys and values, for all the hypotheses of all steps so far."""

    storage: Tensor  # (slots, 2, H, D / H): a key and a value in each slot
    used: int  # the number of slots that are filled

    @classmethod
    def empty(cls) -> "Past":
        """Return the past before a search's first step. `extended` allocates its storage."""
        return cls(torch.empty(0), 0)

    def extended(self, new: Tensor) -> "Past":
        """Store one step's (B, 2, H, D / H) keys and values in the next B slots."""
        storage = self.storage
        used = self.used + len(new)
        if used > len(storage):
            slot_count = len(storage) + STEPS_PER_GROWTH * len(new)
            storage = new.new_empty(slot_count, *new.shape[1:])
            if self.used:
                storage[: self.used] = self.storage[: self.used]
        storage[self.used : used] = new
        return Past(storage, used)

    def next_slots(self, earlier: Tensor | None, tokens: Tensor) -> Tensor:
        """Return each hypothesis's (B, T) slots: its `earlier` ones, and the one it fills next.

        `tokens` are the (B,) inputs of the coming step.
        """
        new_slots = torch.arange(len(tokens), device=tokens.device)[:, None] + self.used
        if earlier is None:
            return new_slots
        return torch.cat([earlier, new_slots], dim=1)

    def attend(self, queries: Tensor, slots: Tensor) -> Tensor:
        """Attend with each of the (B, H, D / H) queries over its own hypothesis's (B, T) slots."""
        if not kernels.serve(queries):
            keys, values = self.storage[slots].permute(2, 0, 3, 1, 4)  # each (B, H, T, D / H)
            attended = attend(queries[:, :, None], keys, values)
            return attended[:, :, 0]

        # The kernel reads the slots where they are, and gathers no copy of them.
        out = queries.new_empty(queries.shape)
        inputs = (queries.contiguous(), self.storage, slots)
        kernels.call("attend_past", out.dtype, *queries.shape, slots.size(1), *inputs, out)
        return out
