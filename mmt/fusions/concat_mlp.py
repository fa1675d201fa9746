"""Qian et al.'s fusion: an MLP turns the encoded sentence and its image into a first state.

Their paper does not say where the MLP's output enters the decoder, and they released no code. That
it runs once a sentence is an inference, for which docs/methods.md gives the reasons. Earlier
releases read the paper otherwise, and their forms are kept in `concat_mlp_former.py`.

A *fusion* brings the image into the *backbone*, which is the encoder-decoder. `Fusion` in `base.py`
explains its methods. B is the number of sentences, and D the width of a state.
"""

from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from mmt.backbones.base import Backbone, Memory
from mmt.backbones.lstm import Lstm, final_state
from mmt.config import AnyCase, AsBefore, Options, Positive, key
from mmt.fusions import concat_mlp_former as former
from mmt.fusions.base import Fused, Fusion, Inputs, mean_state

Form = Literal["first_state", "equal", "added", "literal"]


class ConcatMlpOptions(Options):
    mlp_width: Positive = key(2048, "The size of the MLP's two hidden layers.")
    mlp_form: Annotated[Form, AnyCase, AsBefore("literal")] = key(
        "first_state",
        "`first_state` is Qian et al.'s model as we read it. The others are not theirs, and "
        "only name the trials of earlier releases.",
    )


class ConcatMlp(Fusion):
    """Gives the decoder one more state, which an MLP makes from the sentence and its image."""

    options = ConcatMlpOptions
    revision = 3
    former_keys: ClassVar = {"mlp_form": "literal"}
    former_forms: ClassVar = [{"mlp_form": "equal"}, {"mlp_form": "added"}, {"mlp_form": "literal"}]
    relative_cost = 1.5

    def __init__(self, options: ConcatMlpOptions, width: int, feature_width: int) -> None:
        """Build the MLP. Its first layer is kept apart, since the earlier forms split it in two."""
        super().__init__(options, width, feature_width)
        self.form = getattr(options, "mlp_form", "literal")  # a stored plug-in may lack the key
        hidden_width = options.mlp_width
        self.first = nn.Linear(width + feature_width, hidden_width)
        self.rest = nn.Sequential(
            nn.ReLU(),
            nn.Linear(hidden_width, hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, width),
        )
        self.starts_lstm = False  # whether its output is an LSTM decoder's first hidden state
        if self.form in former.FORMS:
            former.initialize(self.form, self.first, self.rest)

    def attach(self, backbone: Backbone) -> None:
        """Tell an LSTM that its decoder starts from this fusion's output."""
        if isinstance(backbone, Lstm) and self.form not in former.FORMS:
            backbone.is_given_first_state = True
            self.starts_lstm = True

    def rate_factors(self) -> dict[nn.Module | Tensor, float]:
        """Return the optimiser's factors of the learning rate. Only some earlier forms have any."""
        return former.rate_factors(self.form, self.first, self.rest)

    def forward(self, text: Memory, inputs: Inputs) -> Fused:
        """Make one state from the sentence and its image, and hand it to the decoder.

        An LSTM's decoder starts from that state, and any other decoder attends to it. The earlier
        forms change every encoder state instead.
        """
        if self.form in former.FORMS:
            states = former.fuse(self.form, self.first, self.rest, text.states, inputs["image"])
            return Fused([Memory(states, text.mask)])

        sentence = final_state(text) if self.starts_lstm else mean_state(text)  # (B, D)
        joined = torch.cat([sentence, inputs["image"]], dim=1)
        state = self.rest(self.first(joined))[:, None]  # (B, 1, D)
        is_real = text.mask.new_ones(len(state), 1)
        if self.starts_lstm:
            return Fused([text, Memory(state, is_real)])

        # Other decoders have no state to start from, so they attend to it beside the source's.
        states = torch.cat([state, text.states], dim=1)
        mask = torch.cat([is_real, text.mask], dim=1)
        return Fused([Memory(states, mask)])
