"""Run a vision-language model on many prompts at once, each continuing a stored prefix.

A prompt's photo and instruction come before its sentence, and are its *prefix*. The model reads a
prefix once, and its attention keys and values are kept. What is left of each prompt is plain text,
which any decoder can take in a batch. `hub_model` uses this to translate and to score many
sentences with each photo more quickly. Throughout, `pad` is the id of the padding token.
"""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

FINISHED_SHARE = 0.25  # of a batch's replies, at which the rest go on without them


class Prefix(NamedTuple):
    """The start of a prompt, as the model has read it."""

    ids: list[int]
    layers: list[tuple[Tensor, Tensor]]  # keys and values, each (1, heads, tokens, width)


class Prompt(NamedTuple):
    """A prefix, and the ids of the text that follows it."""

    prefix: Prefix
    ids: list[int]


def _cache_argument(model: Any, cache: Any) -> dict[str, Any]:
    """Return the cache as a keyword argument, whose name differs between transformers' versions."""
    parameters = inspect.signature(model.forward).parameters
    name = "cache" if "cache" in parameters else "past_key_values"
    return {name: cache}


def read_prefix(model: Any, inputs: dict[str, Tensor], length: int) -> Prefix:
    """Run the model on the first `length` tokens of one processed prompt, and keep the result."""
    from transformers import DynamicCache

    # Inputs with a value for each token are cut. The others, such as pixels, stay whole.
    per_token_shape = inputs["input_ids"].shape
    prefix_inputs = {}
    for name, tensor in inputs.items():
        prefix_inputs[name] = tensor[:, :length] if tensor.shape == per_token_shape else tensor

    cache = DynamicCache()
    model(**prefix_inputs, **_cache_argument(model, cache), use_cache=True, logits_to_keep=1)
    layers = [(layer.keys, layer.values) for layer in cache.layers]
    return Prefix(prefix_inputs["input_ids"][0].tolist(), layers)


def _as_batch(model: Any, prompts: list[Prompt], pad: int) -> tuple[Tensor, Tensor, Any]:
    """Return the prompts' ids and attention mask, both (prompts, tokens), and the prefixes' cache.

    Each prefix is padded on its left, and so is the text after it. All prefixes thus end in one
    column, and all prompts in the last.
    """
    prefix_end = max(len(prompt.prefix.ids) for prompt in prompts)
    prompt_end = prefix_end + max(len(prompt.ids) for prompt in prompts)
    ids = torch.full((len(prompts), prompt_end), pad)
    mask = torch.zeros_like(ids)
    for row, prompt in enumerate(prompts):
        for part, end in ((prompt.prefix.ids, prefix_end), (prompt.ids, prompt_end)):
            ids[row, end - len(part) : end] = torch.tensor(part)
            mask[row, end - len(part) : end] = 1
    cache = _joined_cache([prompt.prefix for prompt in prompts], prefix_end)
    return ids.to(model.device), mask.to(model.device), cache


def _joined_cache(prefixes: list[Prefix], length: int) -> Any:
    """Stack the prefixes' keys and values into one cache, each padded on its left to `length`."""
    from transformers import DynamicCache

    def stacked(tensors: list[Tensor]) -> Tensor:
        padded = [F.pad(tensor, (0, 0, length - tensor.size(2), 0)) for tensor in tensors]
        return torch.cat(padded)

    cache = DynamicCache()
    for layer in range(len(prefixes[0].layers)):
        keys = stacked([prefix.layers[layer][0] for prefix in prefixes])
        values = stacked([prefix.layers[layer][1] for prefix in prefixes])
        cache.update(keys, values, layer)
    return cache


def last_logits(model: Any, prompts: list[Prompt], pad: int, count: int) -> Tensor:
    """Return the predictions after each of the last `count` tokens: (prompts, count, words).

    They give the likelihood of a reply with which each prompt ends.
    """
    ids, mask, cache = _as_batch(model, prompts, pad)
    cached_tokens = cache.get_seq_length()
    positions = (mask.cumsum(1) - 1).clamp_min(0)  # Padding takes up no position.
    outputs = model(
        input_ids=ids[:, cached_tokens:],
        attention_mask=mask,
        position_ids=positions[:, cached_tokens:],
        logits_to_keep=count,
        **_cache_argument(model, cache),
    )
    return outputs.logits


def continuations(
    model: Any, prompts: list[Prompt], pad: int, ends: list[int], limit: int
) -> list[list[int]]:
    """Return each prompt's greedy reply, up to one of the ids in `ends` or to `limit` tokens.

    Decoding pauses whenever enough replies have ended, and goes on without their rows. A few long
    replies then do not cost the time of a whole batch.
    """
    ids, mask, cache = _as_batch(model, prompts, pad)
    reply_start = ids.size(1)
    reply_end = reply_start + limit
    end_ids = torch.tensor(ends, device=ids.device)

    def has_ended(ids: Tensor) -> Tensor:
        return torch.isin(ids[:, reply_start:], end_ids).any(1)

    def enough_have_ended(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        """Tell `generate` to stop every row, once a large enough share of them has ended."""
        is_enough = has_ended(ids).float().mean() >= FINISHED_SHARE
        return is_enough.expand(len(ids))

    replies = {}  # by the number of the prompt
    unfinished = torch.arange(len(prompts))  # the prompt in each row of `ids`
    while len(unfinished):
        ids = model.generate(
            input_ids=ids,
            attention_mask=mask,
            do_sample=False,
            num_beams=1,
            max_new_tokens=reply_end - ids.size(1),
            eos_token_id=ends,
            pad_token_id=pad,
            stopping_criteria=[enough_have_ended],
            **_cache_argument(model, cache),
        )
        is_over = has_ended(ids) | (ids.size(1) >= reply_end)
        finished = unfinished[is_over.cpu()].tolist()
        for prompt, reply in zip(finished, ids[is_over, reply_start:].tolist(), strict=True):
            replies[prompt] = _up_to_end(reply, ends)

        kept_rows = (~is_over).nonzero()[:, 0]
        unfinished = unfinished[kept_rows.cpu()]
        ids = ids[kept_rows]
        mask = F.pad(mask[kept_rows], (0, ids.size(1) - mask.size(1)), value=1)
        cache.batch_select_indices(kept_rows)
    return [replies[prompt] for prompt in range(len(prompts))]


def _up_to_end(reply: list[int], ends: list[int]) -> list[int]:
    """Cut off the padding that follows a reply's first end token."""
    for position, token in enumerate(reply):
        if token in ends:
            return reply[: position + 1]
    return reply
