"""Builds the feature banks of detected objects, and of the noise that stands in for them.

A bank hands a model the image features of any sentences. A bank of objects has a vector of width F
for each object, as (N images, R slots, F), and some slots are padding. Its `parts` describe each
slot: "mask" says whether it is real, "boxes" where it lies, and "labels" and "probabilities" give
its few likeliest classes.

The noise control is a model that is trained on random features. Comparing with it shows whether a
gain comes from what the images show.
"""

from dataclasses import replace

import numpy as np

from mmt.support.randomness import stream
from mmt.vision.banks import Bank
from mmt.vision.classes import Classes

LAYERS = ("objects", "mask", "boxes", "classes")  # as a detector gives them, and as files are named
CLASSES_PER_OBJECT = 3
CLASS_PARTS = ("labels", "probabilities")


def likeliest(probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Reduce (N, R, classes) to each object's few likeliest labels, and their probabilities."""
    by_probability = np.argsort(-probabilities, axis=-1, kind="stable")
    labels = by_probability[..., :CLASSES_PER_OBJECT]
    return {"labels": labels, "probabilities": np.take_along_axis(probabilities, labels, -1)}


def described(vectors: Bank, parts: dict[str, np.ndarray], classes: Classes) -> Bank:
    """Attach parts to a bank of objects' vectors, with the classes of any padding set to zero.

    `parts` has the mask, and may have boxes, labels and their probabilities.
    """
    mask = parts["mask"].astype(bool)
    parts = parts | {"mask": mask}
    if "labels" in parts:
        is_real = mask[..., None]  # (N, R, 1)
        parts["labels"] = parts["labels"].astype(np.int64) * is_real
        parts["probabilities"] = np.where(is_real, parts["probabilities"], np.float32(0))
    return replace(vectors, parts=parts, classes=classes)


def from_layers(layers: dict[str, np.ndarray], classes: Classes) -> Bank:
    """Return a detector's output for new photos as a bank, like that of stored objects."""
    parts = {"mask": layers["mask"], "boxes": layers["boxes"]} | likeliest(layers["classes"])
    return described(Bank.of(layers["objects"]), parts, classes)


def with_classes(features: Bank, objects: Bank) -> Bank:
    """Add the classes that were detected in each image to its features of another kind.

    This serves a model that reads pooled features or regions, and also the classes of objects.
    """
    class_parts = {name: objects.parts[name] for name in CLASS_PARTS}
    return replace(features, parts=features.parts | class_parts, classes=objects.classes)


def as_noise(real: Bank, vectors: Bank, training: Bank, images: list[str], seed: int) -> Bank:
    """Return the noise control for the `real` objects of these images, with `vectors` as its noise.

    The number, boxes and classes of the objects would also tell a model about the image. So each
    image gets as many objects as a random training image has, and each of those gets the box and
    the classes of a random training object.
    """
    training_masks = training.parts["mask"]  # (training images, R)
    training_objects = np.argwhere(training_masks)  # (objects, 2): the row and the slot of each
    slot_count = training_masks.shape[1]

    mask_rows = []
    object_numbers = []
    for image in images:
        count_random = stream(seed, "object counts", image)
        mask_rows.append(count_random.integers(len(training_masks)))
        object_random = stream(seed, "objects", image)
        object_numbers.append(object_random.integers(len(training_objects), size=slot_count))

    mask = training_masks[mask_rows]  # (N, R)
    drawn_objects = training_objects[np.array(object_numbers)]  # (N, R, 2)
    rows = drawn_objects[..., 0]
    slots = drawn_objects[..., 1]
    parts = {}
    for name, values in training.parts.items():
        if name != "mask":
            parts[name] = values[rows, slots] * mask[..., None]
    parts["mask"] = mask
    return replace(real, read=vectors.read, parts=parts)


def nothing_detected(features: Bank, are_objects: bool) -> Bank:
    """Give each image one placeholder object, for a model that needs objects but has no detector.

    A model that was trained on noise can then translate without any photos. `are_objects` says
    whether `features` are the objects' own vectors, or another kind that only needs their classes.
    """
    image_count = len(features)
    slot_count = features.shape[1] if are_objects else 1
    mask = np.zeros((image_count, slot_count), bool)
    mask[:, 0] = True  # Attention needs at least one object to attend to.
    boxes = np.zeros((image_count, slot_count, 4), np.float32)
    probabilities = mask[..., None].astype(np.float32)  # of the placeholder's nameless class

    parts = {"mask": mask, "boxes": boxes} | likeliest(probabilities)
    objects = described(features, parts, classes=("",))
    return objects if are_objects else with_classes(features, objects)
