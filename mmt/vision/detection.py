"""Finds the objects in photos with the detector DETR, for the models that read objects.

`networks` wraps the `Detector`, so that objects are extracted like any other image features. In
shapes, B counts photos, and R the objects that are kept of each.
"""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from mmt.errors import InputError
from mmt.support import hub
from mmt.vision.classes import Classes, with_usual_words
from mmt.vision.convolutions import fold_norms

# Every photo is resized to one square, in pixels, so that its objects do not depend on its batch.
SIDE = 512
MOST_OBJECTS = 20
LEAST_PROBABILITY = 0.5


def side_of(origin: dict[str, str]) -> int:
    """Return the side, in pixels, that photos were resized to when stored objects were detected.

    `origin` is the record of that extraction. New photos must be resized alike, or their objects
    would not compare with the stored ones.
    """
    return int(origin.get("side", SIDE))


class Detector:
    """A pretrained DETR. `classes` names its labels, and `steps` says in words what it does."""

    def __init__(self, weights: str, device: torch.device, side: int = SIDE) -> None:
        """Load DETR from a folder or from the Hugging Face hub, and refuse any other detector."""
        self._processor: Any = hub.load("AutoImageProcessor", weights)
        self._model = hub.trained_model(weights, "AutoModelForObjectDetection").to(device)
        config = self._model.config
        if config.model_type != "detr":
            raise InputError(f"'{weights}' is a {config.model_type} model, not DETR.")
        fold_norms(self._model)

        class_names = [config.id2label[label] for label in range(config.num_labels)]
        self.classes: Classes = with_usual_words(class_names)
        self._side = side
        self.steps = (
            f"resize to {side} x {side}; up to {MOST_OBJECTS} objects with a probability of "
            f"{LEAST_PROBABILITY} or more, and always the likeliest"
        )

    def prepare(self, photo: Image) -> Tensor:
        """Return a photo resized and normalised, as (3, side, side)."""
        size = {"height": self._side, "width": self._side}
        batch = self._processor(images=photo, size=size, return_tensors="pt")
        return batch["pixel_values"][0]

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return the objects in a batch of photos, the likeliest first, and padded with zeros.

        The keys are "objects" for their vectors, "boxes", "classes" for the probability of each
        class, and "mask". A box is left, top, right and bottom, each from 0 to 1.
        """
        output = self._model(pixel_values=pixels)
        # DETR makes a fixed number Q of guesses. Its last class means that a guess is no object.
        probabilities = output.logits.softmax(-1)[..., :-1]  # (B, Q, classes)
        kept_count = min(MOST_OBJECTS, probabilities.size(1))
        confidences, chosen = probabilities.amax(-1).topk(kept_count)  # each (B, R)
        # The threshold falls to the best guess's confidence, so that every photo has an object.
        threshold = confidences[:, :1].clamp_max(LEAST_PROBABILITY)
        mask = confidences >= threshold

        centres, sizes = output.pred_boxes.chunk(2, dim=-1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1).clamp(0, 1)

        def of_chosen(values: Tensor) -> Tensor:
            """Select the chosen guesses from (B, Q, width), with zeros for those too unlikely."""
            return values.take_along_dim(chosen[..., None], 1) * mask[..., None]

        return {
            "objects": of_chosen(output.last_hidden_state),
            "boxes": of_chosen(boxes),
            "classes": of_chosen(probabilities),
            "mask": mask.float(),
        }
