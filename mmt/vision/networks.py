"""Loads the networks that turn photos into features: ResNet-50, ViT, CLIP, SigLIP and DETR.

Each is wrapped as an `Extractor`, so that the code that writes features treats them all alike.
Weights are given as a file, a folder, or the name of a model on the Hugging Face hub.

Features are a pooled vector for the whole photo, or a vector for each region or object. A layer
names one such output. A set is the stored features of one network, and its origin is the record of
the network and the weights that made it.
"""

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
from torch import Tensor, nn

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
CLIP_WITH_PROJECTION = "CLIPVisionModelWithProjection"  # AutoModel would leave the projection out
# How a Transformer's output becomes features. A set keeps the revision that it was begun with.
# Revision 1 did not project CLIP's pooled vector, and took SigLIP's first patch for a class token.
REVISION = 2
# What loading a damaged or foreign file of weights may raise.
BAD_WEIGHTS = (OSError, RuntimeError, TypeError, EOFError, pickle.UnpicklingError, SafetensorError)


@dataclass(frozen=True)
class Extractor:
    """A network that is ready to turn photos into features."""

    preprocessing: str  # says in words what `prepare` does, for the set's record
    prepare: Callable[[Image], Tensor]  # turns one photo into the network's input
    forward: Callable[[Tensor], dict[str, Tensor]]  # gives each layer, named as its files are
    device: torch.device
    classes: tuple[str, ...] = ()  # of a detector

    @torch.no_grad()
    def __call__(self, pixels: list[Tensor]) -> dict[str, np.ndarray]:
        """Return the features of a batch of prepared photos, by layer."""
        batch = torch.stack(pixels).to(self.device)
        # Training switches cuDNN off, and convolutions are slow without it.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            layers = self.forward(batch)
        return {layer: values.cpu().numpy() for layer, values in layers.items()}


def network_of_weights(name: str, weights: str) -> str:
    """Work out the network of a set of features from the set's name, or else from its weights.

    "vit" stands for any vision Transformer, since the weights themselves say which one they are.
    """
    if name in DEFAULT_WEIGHTS:
        return name
    if "detr" in Path(weights).name.lower():
        return "detr"
    # A Transformer's weights are a folder or a hub name, so a single file is a ResNet's.
    is_resnet = weights == OFFICIAL or Path(weights).is_file() or "resnet" in weights.lower()
    return "resnet" if is_resnet else "vit"


def place_of(weights: str) -> str:
    """Return the file, folder or hub name that these weights are read from.

    `OFFICIAL` is torchvision's name for its weights, which are fetched from their copy on the hub.
    """
    return OFFICIAL_ON_THE_HUB if weights == OFFICIAL else weights


def revision_of(origin: dict[str, str]) -> int:
    """Return the `REVISION` that a set was extracted with, given the record of its origin.

    More photos must be extracted in the same way. A record without a revision is from the first.
    """
    return int(origin.get("revision", 1))


def load_extractor(
    network: str,
    weights: str,
    device: torch.device,
    revision: int = REVISION,
    side: int = detection.SIDE,
) -> Extractor:
    """Load a network onto the device. `side` is the size of the photos that DETR sees."""
    if network not in DEFAULT_WEIGHTS:
        raise unknown("network", network, DEFAULT_WEIGHTS)
    if network == "detr":
        detector = detection.Detector(weights, device, side)
        return Extractor(
            detector.steps, detector.prepare, detector.forward, device, detector.classes
        )
    if network == "resnet":
        return _resnet(weights, device)
    return _vision_transformer(weights, device, revision)


def _resnet(weights: str, device: torch.device) -> Extractor:
    """Load ResNet-50, which gives the three layers that Multi30k's authors published."""
    from torchvision.models import ResNet50_Weights, resnet50

    model = resnet50()
    _load_resnet_weights(model, weights)
    fold_norms(model.to(device).eval())

    def forward(pixels: Tensor) -> dict[str, Tensor]:
        """Run ResNet-50 without its classifier. Return two late grids, and the last one's mean."""
        states = model.conv1(pixels)
        states = model.bn1(states)
        states = model.relu(states)
        states = model.maxpool(states)
        states = model.layer1(states)
        states = model.layer2(states)
        res4f = model.layer3(states)  # (B, 1024, 14, 14)
        res5c = model.layer4(res4f)  # (B, 2048, 7, 7)
        return {"avgpool": res5c.mean((2, 3)), "res4frelu": res4f, "res5crelu": res5c}

    preprocessing = "resize to 256, centre crop to 224, ImageNet normalisation"
    return Extractor(preprocessing, ResNet50_Weights[OFFICIAL].transforms(), forward, device)


def _load_resnet_weights(model: nn.Module, weights: str) -> None:
    """Fill the model from a file or from the hub, without running any code in the file."""
    try:
        path = Path(weights)
        if not path.is_file():
            path = hub.weights_file(place_of(weights))
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, "cpu", weights_only=True)
        model.load_state_dict(state)
    except BAD_WEIGHTS as error:
        raise InputError(
            f"Cannot load the ResNet-50 weights '{weights}': {describe(error)}\n"
            "--weights takes a file of torchvision's resnet50, or a hub name such as "
            "timm/resnet50.a1_in1k."
        ) from None


def _vision_transformer(weights: str, device: torch.device, revision: int) -> Extractor:
    """Load ViT, CLIP or SigLIP, each of which gives a pooled vector and a vector for each patch."""
    processor: Any = hub.load("AutoImageProcessor", weights)
    architectures = hub.load("AutoConfig", weights).architectures or []
    loader = CLIP_WITH_PROJECTION if CLIP_WITH_PROJECTION in architectures else "AutoModel"
    # ViT's pooler is absent from most releases, and is not used.
    whole_model = hub.trained_model(weights, loader, unused=("pooler.",)).to(device)
    model = getattr(whole_model, "vision_model", whole_model)  # the image half of CLIP or SigLIP
    projection = getattr(whole_model, "visual_projection", None) if revision > 1 else None
    has_class_token = revision == 1 or not model.config.model_type.startswith("siglip")
    # CLIP pools by normalising the class token, and SigLIP by attention. ViT does not pool.
    has_own_pooling = hasattr(model, "post_layernorm")

    def prepare(photo: Image) -> Tensor:
        batch = processor(images=photo, return_tensors="pt")
        return batch["pixel_values"][0]

    def forward(pixels: Tensor) -> dict[str, Tensor]:
        """Return each photo's pooled vector and patches, under the names that their files get."""
        output = model(pixel_values=pixels)
        tokens = output.last_hidden_state  # (B, tokens, width)
        if tokens.ndim != 3:
            raise InputError(f"'{weights}' gives no tokens, so it is no ViT, CLIP or SigLIP.")
        pooled = output.pooler_output if has_own_pooling else tokens[:, 0]
        if projection:
            pooled = projection(pooled)
        patches = tokens[:, 1:] if has_class_token else tokens
        return {"avgpool": pooled, "patches": patches}

    preprocessing = " ".join(processor.to_json_string().split())
    return Extractor(preprocessing, prepare, forward, device)
