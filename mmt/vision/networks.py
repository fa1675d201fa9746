"""The networks that turn photos into features: ResNet-50, ViT, CLIP, SigLIP and DETR."""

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

from mmt.errors import InputError, describe, unknown
from mmt.support import hub
from mmt.vision import detection
from mmt.vision.convolutions import fold_norms

OFFICIAL = "IMAGENET1K_V1"  # torchvision's weights, which Multi30k's own features come from
OFFICIAL_ON_THE_HUB = "timm/resnet50.tv_in1k"
DEFAULT_WEIGHTS = {
    "resnet": OFFICIAL,
    "vit": "google/vit-base-patch16-224",
    "clip": "openai/clip-vit-base-patch32",
    "siglip": "google/siglip-base-patch16-224",
    "detr": "facebook/detr-resnet-50",
}
WITH_PROJECTION = "CLIPVisionModelWithProjection"  # AutoModel would leave its projection out
REVISION = 2  # in the first, CLIP's pooled vector was not projected


@dataclass(frozen=True)
class Extractor:
    preprocessing: str
    prepare: Callable[[Image], Tensor]
    forward: Callable[[Tensor], dict[str, Tensor]]  # by layer, as the files are named
    device: torch.device
    classes: tuple[str, ...] = ()  # of a detector

    @torch.no_grad()
    def __call__(self, pixels: list[Tensor]) -> dict[str, np.ndarray]:
        # Training switches cuDNN off, and convolutions are slow without it.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            layers = self.forward(torch.stack(pixels).to(self.device))
        return {layer: values.cpu().numpy() for layer, values in layers.items()}


def network_of_weights(name: str, weights: str) -> str:
    """For a set whose network was not named. Every Transformer's weights say what they are."""
    if name in DEFAULT_WEIGHTS:
        return name
    if "detr" in Path(weights).name.lower():
        return "detr"
    is_resnet = weights == OFFICIAL or Path(weights).is_file() or "resnet" in weights.lower()
    return "resnet" if is_resnet else "vit"


def place_of(weights: str) -> str:
    """The file, folder or hub name that weights are read from."""
    return OFFICIAL_ON_THE_HUB if weights == OFFICIAL else weights


def revision_of(origin: dict[str, str]) -> int:
    return int(origin.get("revision", 1))


def load_extractor(
    network: str,
    weights: str,
    device: torch.device,
    revision: int = REVISION,
    side: int = detection.SIDE,
) -> Extractor:
    if network not in DEFAULT_WEIGHTS:
        raise unknown("network", network, DEFAULT_WEIGHTS)
    if network == "detr":
        detector = detection.Detector(weights, device, side)
        return Extractor(
            detector.steps, detector.prepare, detector.forward, device, detector.classes
        )
    return (
        _resnet(weights, device) if network == "resnet" else _transformer(weights, device, revision)
    )


def _resnet(weights: str, device: torch.device) -> Extractor:
    from torchvision.models import ResNet50_Weights, resnet50

    model, official = resnet50(), ResNet50_Weights[OFFICIAL]
    try:
        path = Path(weights) if Path(weights).is_file() else hub.weights_file(place_of(weights))
        safe = path.suffix == ".safetensors"
        state = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
        model.load_state_dict(state)
    except (
        OSError,
        RuntimeError,
        TypeError,
        EOFError,
        pickle.UnpicklingError,
        SafetensorError,
    ) as error:
        raise InputError(
            f"Cannot load the ResNet-50 weights '{weights}': {describe(error)}\n"
            "--weights takes a file of torchvision's resnet50, or a hub name such as "
            "timm/resnet50.a1_in1k."
        ) from None
    fold_norms(model.to(device).eval())

    def forward(pixels: Tensor) -> dict[str, Tensor]:
        stem = model.maxpool(model.relu(model.bn1(model.conv1(pixels))))
        third = model.layer3(model.layer2(model.layer1(stem)))
        fourth = model.layer4(third)
        return {"avgpool": fourth.mean((2, 3)), "res4frelu": third, "res5crelu": fourth}

    steps = "resize to 256, centre crop to 224, ImageNet normalisation"
    return Extractor(steps, official.transforms(), forward, device)


def _transformer(weights: str, device: torch.device, revision: int) -> Extractor:
    processor: Any = hub.load("AutoImageProcessor", weights)
    classes = hub.load("AutoConfig", weights).architectures or []
    loader = WITH_PROJECTION if WITH_PROJECTION in classes else "AutoModel"
    # ViT's pooler is absent from most releases, and is not used.
    whole = hub.trained_model(weights, loader, unused=("pooler.",)).to(device)
    model = getattr(whole, "vision_model", whole)  # the image half of CLIP or SigLIP
    project = getattr(whole, "visual_projection", None) if revision > 1 else None
    has_class_token = revision == 1 or not model.config.model_type.startswith("siglip")

    def prepare(photo: Image) -> Tensor:
        return processor(images=photo, return_tensors="pt")["pixel_values"][0]

    def forward(pixels: Tensor) -> dict[str, Tensor]:
        output = model(pixel_values=pixels)
        tokens = output.last_hidden_state
        if tokens.ndim != 3:
            raise InputError(f"'{weights}' gives no tokens, so it is no ViT, CLIP or SigLIP.")
        # CLIP pools by normalising the class token, and SigLIP by attention.
        pooled = output.pooler_output if hasattr(model, "post_layernorm") else tokens[:, 0]
        pooled = project(pooled) if project else pooled
        return {"avgpool": pooled, "patches": tokens[:, 1:] if has_class_token else tokens}

    return Extractor(" ".join(processor.to_json_string().split()), prepare, forward, device)
