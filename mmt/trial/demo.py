"""A small synthetic world in Multi30k's layout, where only the image decides some words.

English does not show a person's gender, nor which sense of a word such as `bat` is meant. German
shows both, and so do the features. They are sums of random vectors: no photo and no network.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmt.data.corpus import IMAGE_LISTS
from mmt.data.readers.layout import INFIX, TEXT_FOLDER
from mmt.support.files import replacing, write_text
from mmt.support.randomness import stream
from mmt.vision.stored import feature_folder, feature_path

REVISION = 2  # raise it when the world changes, since a copy is kept in the user's cache
SIZES = {"train": 3000, "val": 200, "test": 200}
FEATURE_WIDTH = 64
FEATURE_NOISE = 0.3  # the deviation of what makes two images of one scene differ
HELD_OUT_EVERY = 5  # one English caption in so many is kept out of training

# The words of the world, each in English and in German.
PEOPLE = {
    "teacher": "lehrer",
    "painter": "maler",
    "singer": "sänger",
    "driver": "fahrer",
    "dancer": "tänzer",
    "gardener": "gärtner",
}
ACTIONS = {"sees": "sieht", "draws": "zeichnet", "finds": "findet", "films": "filmt"}
COLORS = {"red": "rot", "blue": "blau", "green": "grün", "white": "weiß", "black": "schwarz"}
THINGS = {  # each has two senses, given as German's article, adjective ending and noun
    "bat": [("eine", "e", "fledermaus"), ("einen", "en", "schläger")],
    "crane": [("einen", "en", "kranich"), ("einen", "en", "kran")],
    "seal": [("eine", "e", "robbe"), ("ein", "es", "siegel")],
    "mole": [("einen", "en", "maulwurf"), ("eine", "e", "mole")],
}
PLACES = {
    "in the park": "im park",
    "at the beach": "am strand",
    "near the old house": "beim alten haus",
    "at night": "bei nacht",
    "": "",
}

# What the pretended detector knows, as the lines of a `classes.txt`.
CLASSES = (", ".join(["person", *PEOPLE]), *THINGS, "tree")
PERSON_LABEL = 0
FIRST_THING_LABEL = 1
TREE_LABEL = len(CLASSES) - 1
OBJECT_SLOTS = 3  # for the person, the thing and perhaps a tree
CLASS_PROBABILITY = 0.9


class Scene(NamedTuple):
    """What one image shows. Each field is the index of a choice, as among `PEOPLE`."""

    person: int
    female: int  # 0 or 1, which English does not show
    action: int
    color: int
    thing: int
    sense: int  # 0 or 1, which English does not show
    place: int

    def captions(self) -> tuple[str, str]:
        """Return the scene's English caption and its German translation, tokenised."""
        person = list(PEOPLE)[self.person]
        action = list(ACTIONS)[self.action]
        color = list(COLORS)[self.color]
        thing = list(THINGS)[self.thing]
        place = list(PLACES)[self.place]
        english = f"the {person} {action} a {color} {thing} {place} ."

        subject = f"die {PEOPLE[person]}in" if self.female else f"der {PEOPLE[person]}"
        article, ending, noun = THINGS[thing][self.sense]
        direct_object = f"{article} {COLORS[color]}{ending} {noun}"
        german = f"{subject} {ACTIONS[action]} {PLACES[place]} {direct_object} ."
        # An empty place leaves two spaces in a row.
        return " ".join(english.split()), " ".join(german.split())


# How many choices each field of a scene has.
CHOICES = Scene(
    person=len(PEOPLE),
    female=2,
    action=len(ACTIONS),
    color=len(COLORS),
    thing=len(THINGS),
    sense=2,
    place=len(PLACES),
)


def draw_scenes(count: int, purpose: str) -> list[Scene]:
    """Draw random scenes for a split, which `purpose` names.

    No English caption of "train" occurs in any other split, so a model cannot recall its answers.
    """
    random = stream(0, "scenes", purpose)
    needs_held_out = purpose != "train"
    scenes: list[Scene] = []
    while len(scenes) < count:
        scene = Scene(*random.integers(CHOICES).tolist())
        sum_of_english_choices = sum(scene) - scene.female - scene.sense
        is_held_out = sum_of_english_choices % HELD_OUT_EVERY == 0
        if is_held_out == needs_held_out:
            scenes.append(scene)
    return scenes


def picture(scenes: list[Scene], purpose: str) -> np.ndarray:
    """Return the regions of each scene's image, as (scenes, fields, width).

    Each field of a scene gives one region: a fixed random vector for its choice, plus noise. The
    regions come in no fixed order.
    """
    field_count = len(CHOICES)
    vector_by_choice = stream(0, "looks").standard_normal(
        (field_count, max(CHOICES), FEATURE_WIDTH)
    )
    regions = vector_by_choice[np.arange(field_count), np.array(scenes)]

    random = stream(0, "picture", purpose)
    regions += FEATURE_NOISE * random.standard_normal(regions.shape)
    shuffled = [random.permutation(image) for image in regions]
    return np.stack(shuffled).astype(np.float32)


def detect(scenes: list[Scene], purpose: str) -> dict[str, np.ndarray]:
    """Return what a detector would find in each scene's image, by layer, as DETR's files hold it.

    That is the person and the thing, in either order, and in half of the scenes a tree as well. An
    object's class is what English says of it, and only its vector shows the gender or the sense.
    """
    appearances = []
    labels = []
    for scene in scenes:
        appearances.append([2 * scene.person + scene.female, 2 * scene.thing + scene.sense, 0])
        labels.append([PERSON_LABEL, FIRST_THING_LABEL + scene.thing, TREE_LABEL])

    slots = np.arange(OBJECT_SLOTS)
    most_appearances = 2 * len(PEOPLE)
    table_shape = (OBJECT_SLOTS, most_appearances, FEATURE_WIDTH)
    vector_by_appearance = stream(0, "object looks").standard_normal(table_shape)
    vectors = vector_by_appearance[slots, np.array(appearances)]  # (scenes, slots, width)
    probabilities = CLASS_PROBABILITY * np.eye(len(CLASSES))[np.array(labels)]

    random = stream(0, "objects", purpose)
    vectors += FEATURE_NOISE * random.standard_normal(vectors.shape)
    is_person_first = random.random((len(scenes), 1)) < 0.5
    order = np.where(is_person_first, [0, 1, 2], [1, 0, 2])  # (scenes, slots)
    object_counts = random.integers(2, OBJECT_SLOTS + 1, (len(scenes), 1))
    mask = slots < object_counts
    boxes = np.sort(random.random((*mask.shape, 4)))  # sorted, so that right and bottom are larger

    def arranged(values: np.ndarray) -> np.ndarray:
        """Put (scenes, slots, width) values in the drawn order, with zeros in empty slots."""
        in_order = np.take_along_axis(values, order[..., None], 1)
        return (in_order * mask[..., None]).astype(np.float32)

    return {
        "mask": mask,
        "objects": arranged(vectors),
        "classes": arranged(probabilities),
        "boxes": arranged(boxes),
    }


def write_world(root: Path, sizes: dict[str, int] = SIZES) -> Path:
    """Write the synthetic corpus as a data folder, and return its path.

    `sizes` has the number of lines of each split. The grid's demo runs on this folder, so that a
    newcomer gets a result without downloading anything.
    """
    with replacing(root) as folder:
        write_text(folder / "README.txt", __doc__)
        for split, count in sizes.items():
            _write_split(folder, split, count)
        _write_contrastive_set(folder / "contrastive", sizes["test"] // 2)
    return root


def _write_split(root: Path, split: str, count: int) -> None:
    """Write one split's text, image list, features and detected objects."""
    scenes = draw_scenes(count, split)
    english, german = _captions_of(scenes)
    _write_lines(root / TEXT_FOLDER / f"{split}{INFIX}en", english)
    _write_lines(root / TEXT_FOLDER / f"{split}{INFIX}de", german)
    image_names = [f"{split}-{row}.jpg" for row in range(count)]
    _write_lines(root / IMAGE_LISTS / f"{split}.txt", image_names)

    # The features take the default sets' names, so that every shipped space runs on this world.
    regions = picture(scenes, split)
    feature_folder(root, "resnet").mkdir(exist_ok=True)
    np.save(feature_path(root, "resnet", split, "avgpool"), regions.mean(1))
    np.save(feature_path(root, "resnet", split, "patches"), regions)

    _write_lines(feature_folder(root, "detr") / "classes.txt", CLASSES)
    for layer, values in detect(scenes, split).items():
        np.save(feature_path(root, "detr", split, layer), values)


def _write_contrastive_set(folder: Path, pair_count: int) -> None:
    """Write a test set like CoMMuTE: each sentence twice, with an image of each of its senses."""
    scenes = []
    incorrect_scenes = []
    for scene in draw_scenes(pair_count, "contrast"):
        first_sense = scene._replace(sense=0)
        second_sense = scene._replace(sense=1)
        scenes += [first_sense, second_sense]
        incorrect_scenes += [second_sense, first_sense]
    english, correct = _captions_of(scenes)
    _, incorrect = _captions_of(incorrect_scenes)
    _write_lines(folder / "src.en", english)
    _write_lines(folder / "correct.de", correct)
    _write_lines(folder / "incorrect.de", incorrect)

    regions = picture(scenes, "contrast")
    np.save(folder / "pooled.npy", regions.mean(1))
    np.save(folder / "regions.npy", regions)
    _write_lines(folder / "classes.txt", CLASSES)
    for layer, values in detect(scenes, "contrast").items():
        np.save(folder / f"detr-{layer}.npy", values)


def _captions_of(scenes: list[Scene]) -> tuple[list[str], list[str]]:
    """Return the English captions of these scenes, and their German ones."""
    pairs = [scene.captions() for scene in scenes]
    english = [source for source, _ in pairs]
    german = [target for _, target in pairs]
    return english, german


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))
