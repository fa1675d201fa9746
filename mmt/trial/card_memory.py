"""Estimates how much of a GPU's memory a training run, or *trial*, needs.

The grid, which schedules the trials, uses this to put several on one GPU, or *card*. A *share* is a
fraction of one card. The estimate is rough. It comes from what the translation network (the
*backbone*) and its image module (the *fusion*) state about themselves, and from the sizes of the
batches and the features. If a trial still runs out of memory, the grid tries it again with a larger
share.
"""

import math
from dataclasses import dataclass

from mmt.backbones import backbone_of
from mmt.config import Config
from mmt.data.prefetch import FEATURES_SHARE
from mmt.fusions import fusion_of
from mmt.trial.data_folder import DataFolder

USUAL_CARD = 24e9  # bytes of the card that a backbone's `card_share` is a share of
TEXT_ONLY_FILL = 0.4  # the part of that share that a text-only model fills, with a usual batch
USUAL_BATCH = 4096  # tokens
SHORT_SENTENCE = 8  # tokens
LONG_SENTENCE = 32  # tokens

# A batch's features are on the card four times: as the CUDA graphs' input, converted to the type of
# the model, and as two batches that are on their way.
BATCH_COPIES = 4
BATCH_VALUE_BYTES = 4
RESIDENT_VALUE_BYTES = 2  # Large sets of features are kept on the card in 16 bits.

SHARES = (0.25, 0.5, 1.0)  # There are few, since a worker is reused only for the same share.
RETRY_GROWTH = 1.5


@dataclass(frozen=True)
class Need:
    """What one trial needs of a card."""

    least_share: float  # what its backbone asks for
    working: float  # bytes, without which the trial fails
    resident: float  # bytes of features that are faster on the card, but may stay off it

    def share(self, card_bytes: float = USUAL_CARD) -> float:
        """Return the smallest share of such a card that is enough, or the largest if none is.

        It includes room for all the features, unless even the whole card would lack that.
        """
        # Features stay on the card only if they take at most FEATURES_SHARE of the trial's memory.
        with_features = max(self.working + self.resident, self.resident / FEATURES_SHARE)
        wanted_bytes = with_features if with_features <= card_bytes else self.working

        larger_shares = [share for share in SHARES if share > self.least_share]
        shares = [self.least_share, *larger_shares]
        for share in shares:
            if share * card_bytes >= wanted_bytes:
                return share
        return shares[-1]


def larger_share(share: float) -> float | None:
    """Return the share with which the grid retries a trial that ran out of memory.

    The new share is at least half as large again, up to the whole card. Returns None if the trial
    already had the whole card.
    """
    if share >= 1:
        return None
    for larger in SHARES:
        if larger >= RETRY_GROWTH * share:
            return larger
    return 1.0


def need_of(config: Config, data: DataFolder | None = None) -> Need:
    """Estimate what a trial needs of a card. Without `data`, its features are left out."""
    least_share = backbone_of(config).kind.card_share(config.backbone)
    fusion = fusion_of(config).kind

    # A batch may be limited in tokens, in sentences or in both.
    most_tokens = config.training.batch_tokens or math.inf
    most_sentences = config.training.batch_sentences or math.inf
    batch_tokens = min(most_tokens, most_sentences * LONG_SENTENCE)
    batch_sentences = min(most_sentences, most_tokens / SHORT_SENTENCE)

    working = least_share * USUAL_CARD * TEXT_ONLY_FILL * max(1, batch_tokens / USUAL_BATCH)
    working *= fusion.relative_cost
    feature_source = None if data is None else data.features(config)
    if feature_source is None:
        return Need(least_share, working, resident=0)

    values_per_image = sum(
        math.prod(part.shape) for part in (feature_source, feature_source.objects) if part
    )
    working += BATCH_COPIES * batch_sentences * values_per_image * BATCH_VALUE_BYTES

    resident_images = 0
    for name, split in feature_source.corpus.items():
        # Some fusions read a sentence's own image only in training.
        if name == "train" or fusion.own_image == "always":
            resident_images += len(split)
    return Need(least_share, working, resident_images * values_per_image * RESIDENT_VALUE_BYTES)
