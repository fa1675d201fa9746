"""Running a vision-language model on many prompts at once, each continuing a stored prefix.

A prompt's photo and instruction come before its sentence. The model reads them once, and keeps
their keys and values. What is left is plain text, which any decoder can take in a batch.
"""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

FINISHED_SHARE = 0.25  # of a batch's replies, at which the rest go on without them


class Prefix(NamedTuple):
    ids: list[int]
    layers: list[tuple[Tensor, Tensor]]  # keys and values, each (1, heads, tokens, width)


class Prompt(NamedTuple):
    prefix: Prefix
    ids: list[int]  # that follow it


def _as_argument(model: Any, cache: Any) -> dict[str, Any]:
    """Its name differs between versions of transformers."""
    names = inspect.signature(model.forward).parameters
    return {"cache" if "cache" in names else "past_key_values": cache}


def read_prefix(model: Any, inputs: dict[str, Tensor], length: int) -> Prefix:
    """The first `length` tokens of what the processor made of one prompt."""
    from transformers import DynamicCache

    shape = inputs["input_ids"].shape
    cut = {k: v[:, :length] if v.shape == shape else v for k, v in inputs.items()}
    cache = DynamicCache()
    model(**cut, **_as_argument(model, cache), use_cache=True, logits_to_keep=1)
    return Prefix(cut["input_ids"][0].tolist(), [(x.keys, x.values) for x in cache.layers])


def _joined(model: Any, prompts: list[Prompt], pad: int) -> tuple[Tensor, Tensor, Any]:
    """Ids, their mask, and the prefixes' cache. Each prefix and each rest is padded on its left."""
    from transformers import DynamicCache

    first = max(len(prompt.prefix.ids) for prompt in prompts)
    second = max(len(prompt.ids) for prompt in prompts)
    ids = torch.full((len(prompts), first + second), pad)
    mask = torch.zeros_like(ids)
    for row, prompt in enumerate(prompts):
        for own, end in ((prompt.prefix.ids, first), (prompt.ids, first + second)):
            ids[row, end - len(own) : end] = torch.tensor(own)
            mask[row, end - len(own) : end] = 1
    cache = DynamicCache()
    for number, layer in enumerate(zip(*(p.prefix.layers for p in prompts), strict=True)):
        keys, values = (
            torch.cat([F.pad(part, (0, 0, first - part.size(2), 0)) for part in parts])
            for parts in zip(*layer, strict=True)
        )
        cache.update(keys, values, number)
    return ids.to(model.device), mask.to(model.device), cache


def last_logits(model: Any, prompts: list[Prompt], pad: int, count: int) -> Tensor:
    """(prompts, count, words): the predictions after each of the last `count` tokens."""
    ids, mask, cache = _joined(model, prompts, pad)
    start, positions = cache.get_seq_length(), (mask.cumsum(1) - 1).clamp_min(0)
    return model(
        input_ids=ids[:, start:],
        attention_mask=mask,
        position_ids=positions[:, start:],
        logits_to_keep=count,
        **_as_argument(model, cache),
    ).logits


def continuations(
    model: Any, prompts: list[Prompt], pad: int, ends: list[int], limit: int
) -> list[list[int]]:
    """Each prompt's greedy reply, with its end unless it reached `limit` tokens first."""
    ids, mask, cache = _joined(model, prompts, pad)
    start, rows, replies = ids.size(1), torch.arange(len(prompts)), {}
    ending = torch.tensor(ends, device=ids.device)

    def has_ended(ids: Tensor) -> Tensor:
        return torch.isin(ids[:, start:], ending).any(1)

    def enough_have_ended(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return (has_ended(ids).float().mean() >= FINISHED_SHARE).expand(len(ids))

    while len(rows):
        ids = model.generate(
            input_ids=ids,
            attention_mask=mask,
            do_sample=False,
            num_beams=1,
            max_new_tokens=start + limit - ids.size(1),
            eos_token_id=ends,
            pad_token_id=pad,
            stopping_criteria=[enough_have_ended],
            **_as_argument(model, cache),
        )
        is_over = has_ended(ids) | (ids.size(1) >= start + limit)
        for row, reply in zip(
            rows[is_over.cpu()].tolist(), ids[is_over, start:].tolist(), strict=True
        ):
            length = next((n for n, token in enumerate(reply, 1) if token in ends), len(reply))
            replies[row] = reply[:length]
        going = (~is_over).nonzero()[:, 0]
        rows, ids = rows[going.cpu()], ids[going]
        mask = F.pad(mask[going], (0, ids.size(1) - mask.size(1)), value=1)
        cache.batch_select_indices(going)
    return [replies[row] for row in range(len(prompts))]
