"""Objects from photos, by DETR."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from mmt.errors import InputError
from mmt.support import hub
from mmt.vision.classes import Classes, with_usual_words
from mmt.vision.convolutions import fold_norms

SIDE = 512  # one size for all, so that a photo's objects do not depend on its batch
MOST_OBJECTS, LEAST_PROBABILITY = 20, 0.5


def side_of(origin: dict[str, str]) -> int:
    return int(origin.get("side", SIDE))


class Detector:
    def __init__(self, weights: str, device: torch.device, side: int = SIDE) -> None:
        self._processor: Any = hub.load("AutoImageProcessor", weights)
        self._model = hub.trained_model(weights, "AutoModelForObjectDetection").to(device)
        config = self._model.config
        if config.model_type != "detr":
            raise InputError(f"'{weights}' is a {config.model_type} model, not DETR.")
        names = [config.id2label[label] for label in range(config.num_labels)]
        self.classes: Classes = with_usual_words(names)
        self._side = side
        self.steps = (
            f"resize to {side} x {side}; up to {MOST_OBJECTS} objects with a probability of "
            f"{LEAST_PROBABILITY} or more, and always the likeliest"
        )
        fold_norms(self._model)

    def prepare(self, photo: Image) -> Tensor:
        size = {"height": self._side, "width": self._side}
        return self._processor(images=photo, size=size, return_tensors="pt")["pixel_values"][0]

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """The likeliest objects first. A box is left, top, right and bottom, from 0 to 1."""
        output = self._model(pixel_values=pixels)
        classes = output.logits.softmax(-1)[..., :-1]  # the last means no object
        best, order = classes.amax(-1).topk(min(MOST_OBJECTS, classes.size(1)))
        mask = best >= best[:, :1].clamp_max(LEAST_PROBABILITY)
        centres, sizes = output.pred_boxes.chunk(2, dim=-1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1).clamp(0, 1)
        layers = {"objects": output.last_hidden_state, "boxes": boxes, "classes": classes}
        kept = {
            k: v.take_along_dim(order[..., None], 1) * mask[..., None] for k, v in layers.items()
        }
        return kept | {"mask": mask.float()}
