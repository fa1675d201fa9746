import pytest
import torch
from torch import nn
from torchvision.models import resnet18
from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

from mmt.vision.convolutions import fold_norms


@pytest.mark.parametrize("norm", [lambda width: nn.BatchNorm2d(width, 0.1), DetrFrozenBatchNorm2d])
@torch.no_grad()
def test_folding_leaves_no_norm_and_the_same_output(norm):
    torch.manual_seed(0)
    network, pixels = resnet18(norm_layer=norm).eval(), torch.randn(2, 3, 32, 32)
    for values in network.state_dict().values():
        if values.ndim == 1:  # a new norm does nothing, which would hide a wrong fold
            values.uniform_(0.5, 1.5)
    expected = network(pixels)
    fold_norms(network)
    assert not any("running" in name for name in network.state_dict())
    torch.testing.assert_close(network(pixels), expected, rtol=1e-4, atol=1e-3)
