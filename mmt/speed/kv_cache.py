"""The keys and values of earlier decoding steps. A beam reorders numbers that point into them."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmt.speed import kernels
from mmt.speed.attention import attend

FIRST_STEPS = 16  # that there is room for


class Past(NamedTuple):
    room: Tensor  # (slots, 2, H, D / H)
    used: int

    @classmethod
    def empty(cls) -> "Past":
        return cls(torch.empty(0), 0)

    def extended(self, new: Tensor) -> "Past":
        """The (B, 2, H, D / H) rows of `new` take the next B slots."""
        room, used = self.room, self.used + len(new)
        if used > len(room):
            room = new.new_empty(len(room) + FIRST_STEPS * len(new), *new.shape[1:])
            if self.used:
                room[: self.used] = self.room[: self.used]
        room[self.used : used] = new
        return Past(room, used)

    def next_slots(self, earlier: Tensor | None, tokens: Tensor) -> Tensor:
        """Each row's (B, T) slots: those of its `earlier` steps, and the one it fills next."""
        slots = torch.arange(len(tokens), device=tokens.device)[:, None] + self.used
        return slots if earlier is None else torch.cat([earlier, slots], dim=1)

    def attend(self, queries: Tensor, slots: Tensor) -> Tensor:
        """Each row's (H, D / H) query, over the (B, T) slots of its own prefix."""
        if not kernels.serve(queries):
            keys, values = self.room[slots].permute(2, 0, 3, 1, 4)
            return attend(queries[:, :, None], keys, values)[:, :, 0]
        out, read = queries.new_empty(queries.shape), (queries.contiguous(), self.room, slots)
        kernels.call("attend_past", out.dtype, *queries.shape, slots.size(1), *read, out)
        return out
