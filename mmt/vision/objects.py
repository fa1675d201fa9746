"""Detected objects as a bank: padded vectors, with each one's box and likeliest classes."""

from dataclasses import replace

import numpy as np

from mmt.support.randomness import stream
from mmt.vision.banks import Bank
from mmt.vision.classes import Classes

LAYERS = ("objects", "mask", "boxes", "classes")  # as an extractor gives them, and as files
CLASSES_AN_OBJECT = 3
CLASS_PARTS = ("labels", "probabilities")


def likeliest(probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """From (N, R, classes) to a few labels for each object, and their probabilities."""
    labels = np.argsort(-probabilities, axis=-1, kind="stable")[..., :CLASSES_AN_OBJECT]
    return {"labels": labels, "probabilities": np.take_along_axis(probabilities, labels, -1)}


def described(vectors: Bank, parts: dict[str, np.ndarray], classes: Classes) -> Bank:
    """`parts` has the mask, and may have boxes, labels and their probabilities."""
    mask = parts["mask"].astype(bool)
    parts = parts | {"mask": mask}
    if "labels" in parts:
        parts["labels"] = parts["labels"].astype(np.int64) * mask[..., None]
        parts["probabilities"] = np.where(mask[..., None], parts["probabilities"], np.float32(0))
    return replace(vectors, parts=parts, classes=classes)


def from_layers(layers: dict[str, np.ndarray], classes: Classes) -> Bank:
    parts = {"mask": layers["mask"], "boxes": layers["boxes"], **likeliest(layers["classes"])}
    return described(Bank.of(layers["objects"]), parts, classes)


def with_classes(features: Bank, objects: Bank) -> Bank:
    """Another kind of features, together with what was detected in each image."""
    parts = {name: objects.parts[name] for name in CLASS_PARTS}
    return replace(features, parts=features.parts | parts, classes=objects.classes)


def as_noise(real: Bank, vectors: Bank, training: Bank, images: list[str], seed: int) -> Bank:
    """As many objects as a random training image has, each with a random one's box and classes."""
    masks, known = training.parts["mask"], np.argwhere(training.parts["mask"])
    mask = masks[[stream(seed, "object counts", name).integers(len(masks)) for name in images]]
    draws = [
        stream(seed, "objects", name).integers(len(known), size=mask.shape[1]) for name in images
    ]
    rows, slots = np.moveaxis(known[np.array(draws)], -1, 0)
    drawn = {k: v[rows, slots] * mask[..., None] for k, v in training.parts.items() if k != "mask"}
    return replace(real, read=vectors.read, parts=drawn | {"mask": mask})


def nothing_detected(features: Bank, are_objects: bool) -> Bank:
    """One object of no class in each image, for a model that was trained on noise."""
    count, slots = features.shape[:2] if are_objects else (len(features), 1)
    mask = np.tile(np.arange(slots) == 0, (count, 1))
    parts = {"mask": mask, "boxes": np.zeros((count, slots, 4), np.float32)}
    objects = described(features, parts | likeliest(mask[..., None].astype(np.float32)), ("",))
    return objects if are_objects else with_classes(features, objects)
