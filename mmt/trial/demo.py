"""A small synthetic world in Multi30k's layout, where only the image decides some words.

English does not show a person's gender, nor which sense of a word such as `bat` is meant. German
shows both, and so do the features. They are sums of random vectors: no photo and no network.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmt.data.corpus import IMAGE_LISTS
from mmt.data.readers.layout import INFIX, TEXT_FOLDER
from mmt.support.files import replacing, write_text
from mmt.support.randomness import stream
from mmt.vision.stored import feature_path

REVISION = 2
SIZES = {"train": 3000, "val": 200, "test": 200}
FEATURE_WIDTH = 64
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
THINGS = {  # each sense with its article and adjective ending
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

CLASSES = (", ".join(["person", *PEOPLE]), *THINGS, "tree")


class Scene(NamedTuple):
    person: int
    female: int
    action: int
    color: int
    thing: int
    sense: int
    place: int

    def captions(self) -> tuple[str, str]:
        person, action, color, thing, place = (
            words[index]
            for words, index in zip(
                ([*PEOPLE], [*ACTIONS], [*COLORS], [*THINGS], [*PLACES]),
                (self.person, self.action, self.color, self.thing, self.place),
                strict=True,
            )
        )
        article, ending, noun = THINGS[thing][self.sense]
        system = f"die {PEOPLE[person]}in" if self.female else f"der {PEOPLE[person]}"
        english = f"the {person} {action} a {color} {thing} {place} ."
        phrase = f"{article} {COLORS[color]}{ending} {noun}"
        german = f"{system} {ACTIONS[action]} {PLACES[place]} {phrase} ."
        return " ".join(english.split()), " ".join(german.split())


CHOICES = Scene(len(PEOPLE), 2, len(ACTIONS), len(COLORS), len(THINGS), 2, len(PLACES))


def draw_scenes(count: int, purpose: str) -> list[Scene]:
    """One English caption in five is kept out of training, for the other splits."""
    random, scenes = stream(0, "scenes", purpose), list[Scene]()
    while len(scenes) < count:
        scene = Scene(*random.integers(CHOICES).tolist())
        held_out = (sum(scene) - scene.female - scene.sense) % 5 == 0
        if held_out != (purpose == "train"):
            scenes.append(scene)
    return scenes


def picture(scenes: list[Scene], purpose: str) -> np.ndarray:
    """(N, R, F): a region for each property, in no fixed order."""
    looks = stream(0, "looks").standard_normal((len(CHOICES), max(CHOICES), FEATURE_WIDTH))
    random = stream(0, "picture", purpose)
    regions = looks[np.arange(len(CHOICES)), np.array(scenes)]
    regions += 0.3 * random.standard_normal(regions.shape)
    return np.stack([random.permutation(image) for image in regions]).astype(np.float32)


def detect(scenes: list[Scene], purpose: str) -> dict[str, np.ndarray]:
    """The person and the thing, in either order, and in half of the scenes a tree as well."""
    looks = stream(0, "object looks").standard_normal((3, 2 * len(PEOPLE), FEATURE_WIDTH))
    random, slots = stream(0, "objects", purpose), np.arange(3)
    scene = Scene(*np.array(scenes).T)
    kinds = np.stack([2 * scene.person + scene.female, 2 * scene.thing + scene.sense], 1)
    vectors = looks[slots, np.pad(kinds, [(0, 0), (0, 1)])]
    vectors += 0.3 * random.standard_normal(vectors.shape)
    labels = np.tile([0, 0, len(CLASSES) - 1], (len(scenes), 1))
    labels[:, 1] = 1 + scene.thing
    order = np.where(random.random((len(scenes), 1)) < 0.5, [0, 1, 2], [1, 0, 2])
    mask = slots < random.integers(2, 4, (len(scenes), 1))
    layers = {"objects": vectors, "classes": 0.9 * np.eye(len(CLASSES))[labels]}
    layers["boxes"] = np.sort(random.random((*mask.shape, 4)))
    ordered = {k: np.take_along_axis(v, order[..., None], 1) for k, v in layers.items()}
    return {"mask": mask} | {k: (v * mask[..., None]).astype("f4") for k, v in ordered.items()}


def write_world(root: Path, sizes: dict[str, int] = SIZES) -> Path:
    with replacing(root) as folder:
        write_text(folder / "README.txt", __doc__)
        for split, count in sizes.items():
            scenes = draw_scenes(count, split)
            english, german = zip(*(scene.captions() for scene in scenes), strict=True)
            _write_lines(folder / TEXT_FOLDER / f"{split}{INFIX}en", english)
            _write_lines(folder / TEXT_FOLDER / f"{split}{INFIX}de", german)
            names = tuple(f"{split}-{row}.jpg" for row in range(count))
            _write_lines(folder / IMAGE_LISTS / f"{split}.txt", names)
            # Under the default set's name, so that every shipped space runs on this world.
            _write_features(folder, split, picture(scenes, split))
            _write_objects(feature_path(folder, "detr", split, "{}"), detect(scenes, split))
        _write_contrasts(folder / "contrastive", sizes["test"] // 2)
    return root


def _write_contrasts(folder: Path, pairs: int) -> None:
    """As in CoMMuTE: each sentence twice, with the image of each of its senses."""
    scenes = [scene._replace(sense=s) for scene in draw_scenes(pairs, "contrast") for s in (0, 1)]
    english, correct = zip(*(scene.captions() for scene in scenes), strict=True)
    _write_lines(folder / "src.en", english)
    _write_lines(folder / "correct.de", correct)
    _write_lines(folder / "incorrect.de", tuple(correct[row ^ 1] for row in range(len(scenes))))
    regions = picture(scenes, "contrast")
    np.save(folder / "pooled.npy", regions.mean(1))
    np.save(folder / "regions.npy", regions)
    _write_objects(folder / "detr-{}.npy", detect(scenes, "contrast"))


def _write_objects(pattern: Path, layers: dict[str, np.ndarray]) -> None:
    _write_lines(pattern.with_name("classes.txt"), CLASSES)
    for layer, values in layers.items():
        np.save(pattern.with_name(pattern.name.format(layer)), values)


def _write_features(root: Path, split: str, regions: np.ndarray) -> None:
    for layer, values in {"avgpool": regions.mean(1), "patches": regions}.items():
        path = feature_path(root, "resnet", split, layer)
        path.parent.mkdir(exist_ok=True)
        np.save(path, values)


def _write_lines(path: Path, lines: tuple[str, ...]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))
