"""How much of a card a trial needs, roughly, from what its components state and what it reads."""

import math
from dataclasses import dataclass

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.data.prefetch import FEATURES_SHARE
from mmt.fusions import fusion_of
from mmt.trial.data_folder import DataFolder

USUAL_CARD = 24e9  # bytes; the card that a backbone's `card_share` speaks of
TEXT_ONLY_FILL = 0.4  # of that share, with a batch of the usual size
USUAL_BATCH = 4096  # tokens
SHORT_SENTENCE, LONG_SENTENCE = 8, 32  # tokens
BATCH_COPIES = 4  # of a batch's features: the graphs' input, its cast, and two that are on the way
SHARES = (0.25, 0.5, 1.0)  # few, since a worker is reused only for trials with the same one


@dataclass(frozen=True)
class Need:
    least_share: float  # the backbone's own
    working: float  # bytes, without which the trial fails
    resident: float  # bytes of features that are faster on the card, but may stay off it

    def share(self, card_bytes: float = USUAL_CARD) -> float:
        with_features = max(self.working + self.resident, self.resident / FEATURES_SHARE)
        wanted = with_features if with_features <= card_bytes else self.working
        shares = [self.least_share, *(share for share in SHARES if share > self.least_share)]
        return next((share for share in shares if share * card_bytes >= wanted), shares[-1])


def larger_share(share: float) -> float | None:
    """For a trial that ran out of memory: at least half as much again, up to the whole card."""
    return next((larger for larger in SHARES if larger >= 1.5 * share), 1.0) if share < 1 else None


def need_of(config: Config, data: DataFolder | None = None) -> Need:
    """Without `data`, features are left out."""
    least, fusion = backbone_of(config).kind.card_share(config.backbone), fusion_of(config).kind
    most_tokens = config.training.batch_tokens or math.inf
    most_sentences = config.training.batch_sentences or math.inf
    tokens = min(most_tokens, most_sentences * LONG_SENTENCE)
    working = least * USUAL_CARD * TEXT_ONLY_FILL * max(1, tokens / USUAL_BATCH)
    working *= fusion.relative_cost
    if data is None or (source := data.features(config)) is None:
        return Need(least, working, 0)
    values = sum(math.prod(part.shape) for part in (source, source.objects) if part)
    working += BATCH_COPIES * min(most_sentences, most_tokens / SHORT_SENTENCE) * values * 4
    splits = [name for name in source.corpus if fusion.own_image == "always" or name == "train"]
    return Need(least, working, sum(len(source.corpus[name]) for name in splits) * values * 2)
