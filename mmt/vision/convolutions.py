"""A trained convolutional network, laid out for extraction."""

from itertools import pairwise

import torch
from torch import nn

EPSILON = 1e-5  # DETR's frozen norms keep none of their own


def fold_norms(network: nn.Module) -> None:
    """Each batch norm goes into the convolution before it, which saves its passes over memory."""
    for block in list(network.modules()):
        for (_, before), (name, norm) in pairwise(list(block.named_children())):
            if isinstance(before, nn.Conv2d) and hasattr(norm, "running_var"):
                _fold(before, norm)
                setattr(block, name, nn.Identity())
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fold(convolution: nn.Conv2d, norm: nn.Module) -> None:
    stored = norm.state_dict()
    convolution.weight, convolution.bias = nn.utils.fuse_conv_bn_weights(
        convolution.weight,
        convolution.bias,
        stored["running_mean"],
        stored["running_var"],
        getattr(norm, "eps", EPSILON),
        stored["weight"],
        stored["bias"],
    )
