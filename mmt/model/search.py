"""Beam search and sampling, over any backbone's `start` and `step`."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mmt.backbones.base import Memory, State
from mmt.data.vocabulary import FAIRSEQ, Specials
from mmt.speed.next_words import best_words, draw_words
from mmt.speed.output_loss import OutputLayer

CARD_TOKENS_PER_WAIT = 8  # asking a card which samples have ended stalls it


class Decoder(Protocol):
    """The part of a backbone that search uses."""

    def start(self, memories: list[Memory]) -> State: ...
    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]: ...
    def output_layer(self) -> OutputLayer: ...


class Hypothesis(NamedTuple):
    tokens: list[int]  # closed by the end's id
    log_probability: float

    def score(self, length_penalty: float) -> float:
        return self.log_probability / len(self.tokens) ** length_penalty


def beam_search(
    backbone: Decoder, memories: list[Memory], caps: Tensor, beam: int, specials: Specials = FAIRSEQ
) -> list[list[Hypothesis]]:
    """Each sentence's finished hypotheses, of one to `caps` words.

    As in fairseq, a hypothesis finishes when its end is among the `beam` best continuations, and
    a sentence when `beam` hypotheses have.
    """
    state, layer = backbone.start(memories), backbone.output_layer()
    finished: list[list[Hypothesis]] = [[] for _ in range(len(caps))]
    sentences = torch.arange(len(caps), device=caps.device)
    wanted = torch.full_like(caps, beam)
    prefixes = torch.full_like(caps, specials.start)[:, None, None]  # (B, beam, 1 + length)
    totals = torch.zeros(len(caps), 1, device=caps.device)  # (B, beam), and never in bf16

    for length in range(int(caps.max()) + 1):
        states, state = backbone.step(prefixes[..., -1].flatten(), state)
        scores, words, ends = (
            part.unflatten(0, totals.shape) for part in best_words(states, layer, beam, specials)
        )
        longer = (totals[..., None] + scores).flatten(1)
        longer.masked_fill_(caps[:, None] <= length, -torch.inf)
        closed = totals + ends if length else torch.full_like(totals, -torch.inf)
        totals, choices = longer.topk(min(beam, longer.size(1)))

        rivals = torch.cat([totals, closed], dim=1)
        bar = rivals.topk(min(beam, rivals.size(1))).values[:, -1:]
        ending = (closed >= bar) & closed.isfinite()
        rows, slots = ending.nonzero(as_tuple=True)
        columns = sentences[rows], prefixes[rows, slots, 1:], closed[rows, slots]
        for sentence, tokens, total in zip(*(column.tolist() for column in columns), strict=True):
            finished[sentence].append(Hypothesis([*tokens, specials.end], total))

        wanted = wanted - ending.sum(1)
        alive = ((wanted > 0) & totals[:, 0].isfinite()).nonzero()[:, 0]
        if not len(alive):
            break
        parents = (alive[:, None] * closed.size(1) + choices[alive] // words.size(2)).flatten()
        chosen = words.flatten(1).gather(1, choices)[alive]
        kept = prefixes.flatten(0, 1)[parents].unflatten(0, chosen.shape)
        prefixes = torch.cat([kept, chosen[..., None]], dim=2)
        state = state.select(parents, alive if len(alive) < len(caps) else None)
        sentences, wanted, caps, totals = (x[alive] for x in (sentences, wanted, caps, totals))
    return finished


def sample(
    backbone: Decoder, memories: list[Memory], limit: int, specials: Specials = FAIRSEQ
) -> tuple[Tensor, Tensor]:
    """One (B, limit) sample a sentence, and its length. Any id may be drawn, padding's too."""
    state, layer = backbone.start(memories), backbone.output_layer()
    rows = torch.arange(len(memories[0].mask), device=memories[0].mask.device)
    samples = rows.new_full((len(rows), limit), specials.pad)
    tokens = torch.full_like(rows, specials.start)
    interval = CARD_TOKENS_PER_WAIT if rows.is_cuda else 1
    for position in range(limit):
        states, state = backbone.step(tokens, state)
        tokens = draw_words(states, layer)
        samples[rows, position] = tokens
        if (position + 1) % interval:
            continue
        alive = (samples[rows] != specials.end).all(1).nonzero()[:, 0]
        if not len(alive):
            break
        if len(alive) < len(rows):
            rows, tokens, state = rows[alive], tokens[alive], state.select(alive, alive)
    ended = samples == specials.end
    lengths = (ended.int().argmax(1) + 1).where(ended.any(1), limit)
    beyond = torch.arange(limit, device=rows.device) >= lengths[:, None]
    return samples.masked_fill(beyond, specials.pad), lengths
