"""A2C's critic: a second copy of the model that predicts returns instead of words."""

from torch import Tensor, nn

from mmt.config import Config
from mmt.data.batching import Batch
from mmt.data.vocabulary import FAIRSEQ, Specials
from mmt.model import mixture
from mmt.model.network import Network, Sizes


class Critic(Network):
    def __init__(self, config: Config, sizes: Sizes, specials: Specials = FAIRSEQ) -> None:
        super().__init__(config, sizes, "critic", specials)
        self.value = nn.Linear(self.backbone.width, 1)
        # Returns lie within about one of zero; a random head would swamp them at first.
        nn.init.zeros_(self.value.bias)
        nn.init.normal_(self.value.weight, std=0.1 / self.backbone.width**0.5)

    def forward(self, batch: Batch) -> Tensor:
        """The (B, T) return expected before each target token is chosen."""
        fused = self.encode(batch)
        values = self.value(self.decode(fused, batch.target))[..., 0]
        return mixture.mix_values(values, fused.log_prior)
