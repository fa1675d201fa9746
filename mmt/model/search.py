"""Beam search and sampling, for any decoder that can go one token at a time.

`Model.translate` runs the first, and reinforcement learning uses the second. Both work on a whole
batch, and drop each sentence from it once that sentence is finished. In shapes, B is the number of
sentences that are left. `memories` are the encoder's outputs.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mmt.backbones.base import Memory, State
from mmt.data.vocabulary import FAIRSEQ, Specials
from mmt.speed.next_words import best_words, draw_words
from mmt.speed.output_loss import OutputLayer

# Asking a GPU which samples have ended stalls it, so it is asked only after this many tokens.
CARD_TOKENS_PER_WAIT = 8


class Decoder(Protocol):
    """The part of an encoder-decoder that search uses. `Backbone` explains each method."""

    def start(self, memories: list[Memory]) -> State: ...
    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]: ...
    def output_layer(self) -> OutputLayer: ...


class Hypothesis(NamedTuple):
    """One finished translation."""

    tokens: list[int]  # the last is the id of the sentence's end
    log_probability: float

    def score(self, length_penalty: float) -> float:
        """Return the log-probability normalised by length, by which hypotheses are ranked."""
        return self.log_probability / len(self.tokens) ** length_penalty


class _Beams(NamedTuple):
    """The unfinished hypotheses of the sentences that are still being searched."""

    sentences: Tensor  # (B,) each one's row in the original batch
    most_words: Tensor  # (B,) the limit on each one's length
    still_wanted: Tensor  # (B,) how many more finished hypotheses each one needs
    prefixes: Tensor  # (B, beam, 1 + length) ids, each beginning with the start token
    totals: Tensor  # (B, beam) their log-probabilities, which are never in bf16


class _Continuations(NamedTuple):
    """The best ways to make a sentence's hypotheses one word longer, best first."""

    totals: Tensor  # (B, beam) log-probabilities
    parents: Tensor  # (B, beam) which of the sentence's hypotheses each one continues
    words: Tensor  # (B, beam) the id that it adds


def beam_search(
    backbone: Decoder, memories: list[Memory], caps: Tensor, beam: int, specials: Specials = FAIRSEQ
) -> list[list[Hypothesis]]:
    """Return each sentence's finished hypotheses, in the order in which they ended.

    `caps` gives the most words of each sentence's translation, and none is empty.

    As in fairseq, a hypothesis finishes when its end is among the `beam` best continuations, and
    a sentence is finished when `beam` of its hypotheses are.
    """
    state = backbone.start(memories)
    layer = backbone.output_layer()
    finished: list[list[Hypothesis]] = [[] for _ in range(len(caps))]
    beams = _Beams(  # Each sentence starts with one empty hypothesis.
        sentences=torch.arange(len(caps), device=caps.device),
        most_words=caps,
        still_wanted=torch.full_like(caps, beam),
        prefixes=torch.full_like(caps, specials.start)[:, None, None],
        totals=torch.zeros(len(caps), 1, device=caps.device),
    )

    for length in range(int(caps.max()) + 1):
        last_tokens = beams.prefixes[..., -1].flatten()
        states, state = backbone.step(last_tokens, state)
        best = best_words(states, layer, beam, specials)
        longer = _best_continuations(beams, best.log_probabilities, best.words, length, beam)

        if length == 0:  # An empty translation is not allowed.
            ended_totals = torch.full_like(beams.totals, -torch.inf)
        else:
            ended_totals = beams.totals + best.end_log_probability.view_as(beams.totals)
        is_ending = _ends_among_best(ended_totals, longer.totals, beam)
        _collect_finished(finished, beams, is_ending, ended_totals, specials.end)

        still_wanted = beams.still_wanted - is_ending.sum(1)
        can_go_on = longer.totals[:, 0].isfinite()
        alive = ((still_wanted > 0) & can_go_on).nonzero()[:, 0]
        if len(alive) == 0:
            break
        beams, state = _advance(beams._replace(still_wanted=still_wanted), state, longer, alive)
    return finished


def _best_continuations(
    beams: _Beams, log_probabilities: Tensor, words: Tensor, length: int, beam: int
) -> _Continuations:
    """Choose each sentence's `beam` best continuations, from all its hypotheses' best next words.

    `log_probabilities` and `words` have one row for each hypothesis, which has `length` words.
    """
    words_per_hypothesis = words.size(1)
    log_probabilities = log_probabilities.unflatten(0, beams.totals.shape)
    candidates = (beams.totals[..., None] + log_probabilities).flatten(1)  # (B, beam * words)
    is_at_limit = beams.most_words[:, None] <= length
    candidates.masked_fill_(is_at_limit, -torch.inf)

    totals, choices = candidates.topk(min(beam, candidates.size(1)))
    candidate_words = words.unflatten(0, beams.totals.shape).flatten(1)
    return _Continuations(
        totals=totals,
        parents=choices // words_per_hypothesis,
        words=candidate_words.gather(1, choices),
    )


def _ends_among_best(ended_totals: Tensor, longer_totals: Tensor, beam: int) -> Tensor:
    """Mark the hypotheses for which ending now is among their sentence's `beam` best options."""
    options = torch.cat([longer_totals, ended_totals], dim=1)
    best_options = options.topk(min(beam, options.size(1))).values
    worst_kept = best_options[:, -1:]
    return (ended_totals >= worst_kept) & ended_totals.isfinite()


def _collect_finished(
    finished: list[list[Hypothesis]], beams: _Beams, is_ending: Tensor, totals: Tensor, end: int
) -> None:
    """Close each hypothesis that `is_ending`, and add it to its sentence's list in `finished`."""
    rows, slots = is_ending.nonzero(as_tuple=True)
    sentences = beams.sentences[rows].tolist()
    token_lists = beams.prefixes[rows, slots, 1:].tolist()  # without the start token
    log_probabilities = totals[rows, slots].tolist()
    for sentence, tokens, total in zip(sentences, token_lists, log_probabilities, strict=True):
        finished[sentence].append(Hypothesis([*tokens, end], total))


def _advance(
    beams: _Beams, state: State, longer: _Continuations, alive: Tensor
) -> tuple[_Beams, State]:
    """Replace the hypotheses by their continuations, and keep only the sentences in `alive`."""
    sentence_count, hypothesis_count = beams.totals.shape
    # The decoder's state has one row for each hypothesis, sentence after sentence.
    parent_rows = (alive[:, None] * hypothesis_count + longer.parents[alive]).flatten()
    words = longer.words[alive]
    parent_prefixes = beams.prefixes.flatten(0, 1)[parent_rows].unflatten(0, words.shape)

    advanced = _Beams(
        sentences=beams.sentences[alive],
        most_words=beams.most_words[alive],
        still_wanted=beams.still_wanted[alive],
        prefixes=torch.cat([parent_prefixes, words[..., None]], dim=2),
        totals=longer.totals[alive],
    )
    some_have_finished = len(alive) < sentence_count
    return advanced, state.select(parent_rows, alive if some_have_finished else None)


def sample(
    backbone: Decoder, memories: list[Memory], limit: int, specials: Specials = FAIRSEQ
) -> tuple[Tensor, Tensor]:
    """Draw one translation of each sentence. Return the (B, limit) ids and the (B,) lengths.

    Any id may be drawn, that of padding too. So only the lengths tell where the samples end.
    """
    state = backbone.start(memories)
    layer = backbone.output_layer()
    source_mask = memories[0].mask
    rows = torch.arange(len(source_mask), device=source_mask.device)  # of the unfinished samples
    samples = rows.new_full((len(rows), limit), specials.pad)
    tokens = torch.full_like(rows, specials.start)
    tokens_per_check = CARD_TOKENS_PER_WAIT if rows.is_cuda else 1

    for position in range(limit):
        states, state = backbone.step(tokens, state)
        tokens = draw_words(states, layer)
        samples[rows, position] = tokens
        if (position + 1) % tokens_per_check != 0:
            continue

        is_unfinished = (samples[rows] != specials.end).all(1)
        alive = is_unfinished.nonzero()[:, 0]
        if len(alive) == 0:
            break
        if len(alive) < len(rows):
            rows = rows[alive]
            tokens = tokens[alive]
            state = state.select(alive, alive)
    return _cut_at_ends(samples, specials)


def _cut_at_ends(samples: Tensor, specials: Specials) -> tuple[Tensor, Tensor]:
    """Pad each sample after its first end token, and return the samples with their lengths.

    On a GPU, a sample goes on for a few tokens before its end is noticed.
    """
    limit = samples.size(1)
    is_end = samples == specials.end
    first_end = is_end.int().argmax(1)
    lengths = (first_end + 1).where(is_end.any(1), limit)
    is_past_end = torch.arange(limit, device=samples.device) >= lengths[:, None]
    return samples.masked_fill(is_past_end, specials.pad), lengths
