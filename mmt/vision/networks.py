"""The networks that turn photos into features: ResNet-50, ViT and CLIP."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from mmt.errors import InputError, unknown
from mmt.support import hub

OFFICIAL = "IMAGENET1K_V1"  # torchvision's weights, which Multi30k's own features come from
DEFAULT_WEIGHTS = {
    "resnet": OFFICIAL,
    "vit": "google/vit-base-patch16-224",
    "clip": "openai/clip-vit-base-patch32",
}


@dataclass(frozen=True)
class Extractor:
    preprocessing: str
    prepare: Callable[[Image], Tensor]
    forward: Callable[[Tensor], dict[str, Tensor]]  # by layer, as the files are named
    device: torch.device

    @torch.no_grad()
    def __call__(self, pixels: list[Tensor]) -> dict[str, np.ndarray]:
        layers = self.forward(torch.stack(pixels).to(self.device))
        return {layer: values.cpu().numpy() for layer, values in layers.items()}


def load_extractor(network: str, weights: str, device: torch.device) -> Extractor:
    if network not in DEFAULT_WEIGHTS:
        raise unknown("network", network, DEFAULT_WEIGHTS)
    return (_resnet if network == "resnet" else _transformer)(weights, device)


def _resnet(weights: str, device: torch.device) -> Extractor:
    from torchvision.models import ResNet50_Weights, resnet50

    model, official = resnet50(), ResNet50_Weights[OFFICIAL]
    try:
        if weights == OFFICIAL:
            state = official.get_state_dict(check_hash=True)
        else:
            path = Path(weights) if Path(weights).is_file() else hub.weights_file(weights)
            safe = path.suffix == ".safetensors"
            state = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
        model.load_state_dict(state)
    except (OSError, RuntimeError, TypeError, pickle.UnpicklingError, SafetensorError) as error:
        raise InputError(
            f"Cannot load the ResNet-50 weights '{weights}': {str(error).splitlines()[0]}\n"
            "--weights takes a file of torchvision's resnet50, or a hub name such as "
            "timm/resnet50.a1_in1k."
        ) from None
    model.to(device).eval()

    def forward(pixels: Tensor) -> dict[str, Tensor]:
        stem = model.maxpool(model.relu(model.bn1(model.conv1(pixels))))
        third = model.layer3(model.layer2(model.layer1(stem)))
        fourth = model.layer4(third)
        return {"avgpool": fourth.mean((2, 3)), "res4frelu": third, "res5crelu": fourth}

    steps = "resize to 256, centre crop to 224, ImageNet normalisation"
    return Extractor(steps, official.transforms(), forward, device)


def _transformer(weights: str, device: torch.device) -> Extractor:
    processor: Any = hub.load("AutoImageProcessor", weights)
    model = hub.load("AutoModel", weights)
    model = getattr(model, "vision_model", model).to(device).eval()  # CLIP's image half

    def prepare(photo: Image) -> Tensor:
        return processor(images=photo, return_tensors="pt")["pixel_values"][0]

    def forward(pixels: Tensor) -> dict[str, Tensor]:
        output = model(pixel_values=pixels)
        # CLIP pools by normalising the class token. ViT's pooler is untrained in most releases.
        tokens, is_clip = output.last_hidden_state, hasattr(model, "post_layernorm")
        pooled = output.pooler_output if is_clip else tokens[:, 0]
        return {"avgpool": pooled, "patches": tokens[:, 1:]}

    return Extractor(" ".join(processor.to_json_string().split()), prepare, forward, device)
