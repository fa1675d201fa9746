"""Linear layers for decoding. On AMD's AVX-512, oneDNN is twice as fast as torch's default, MKL."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmt.support.torch_private import onednn_linear

ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
FEWEST_PRODUCTS = 2**21  # below this, generating code for a new shape costs more than it saves


def linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    suits = values.is_cpu and values.dtype == torch.float32 and not torch.is_grad_enabled()
    if ONEDNN and suits and values.numel() * len(weight) >= FEWEST_PRODUCTS:
        return onednn_linear(values, weight, bias)
    return F.linear(values, weight, bias)


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)
