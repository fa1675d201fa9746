"""Speeds up a trained convolutional network, such as ResNet-50, for extracting features."""

from itertools import pairwise

import torch
from torch import nn

EPSILON = 1e-5  # for DETR's frozen batch norms, which keep none of their own


def fold_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, and store the weights channels last.

    At inference a batch norm only scales and shifts, so the convolution's weights can do its work.
    That saves a pass over the activations. The network is changed in place.
    """
    for block in list(network.modules()):
        children = list(block.named_children())
        for (_, layer), (next_name, next_layer) in pairwise(children):
            is_batch_norm = hasattr(next_layer, "running_var")  # DETR has a class of its own
            if isinstance(layer, nn.Conv2d) and is_batch_norm:
                _fold(layer, next_layer)
                setattr(block, next_name, nn.Identity())
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fold(convolution: nn.Conv2d, norm: nn.Module) -> None:
    """Change a convolution's weight and bias so that it gives what the norm after it would."""
    norm_state = norm.state_dict()
    convolution.weight, convolution.bias = nn.utils.fuse_conv_bn_weights(
        convolution.weight,
        convolution.bias,
        norm_state["running_mean"],
        norm_state["running_var"],
        getattr(norm, "eps", EPSILON),
        norm_state["weight"],
        norm_state["bias"],
    )
