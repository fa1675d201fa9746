import numpy as np
import pytest
from PIL import Image

from tests.toys import write_lines

COLOURS = {"rot": (220, 0, 0), "blau": (0, 0, 220), "gelb": (220, 220, 0)}
THINGS = {"dog": "Hund", "ball": "Ball", "hat": "Hut", "car": "Wagen"}


@pytest.fixture(scope="session")
def painted(tmp_path_factory):
    """A corpus in Multi30k's layout, in which only the photo tells each thing's colour."""
    root = tmp_path_factory.mktemp("painted")
    (root / "images").mkdir()
    for split, count in {"train": 4, "val": 4, "test": 8}.items():
        random, rows = np.random.default_rng(count), []
        for row in range(count):
            thing, colour = [*THINGS][row % 4], [*COLOURS][row % 3]
            name, size = f"{split}{row}.png", random.integers(20, 40, 2).tolist()
            Image.new("RGB", size, COLOURS[colour]).save(root / "images" / name)
            source = f"The {thing} {split}{row} is like that."
            rows.append((source, f"Der {THINGS[thing]} da ist sehr {colour}.", name))
        *sides, names = zip(*rows, strict=True)
        write_lines(root / f"data/task1/image_splits/{split}.txt", names)
        for language, lines in zip(("en", "de"), sides, strict=True):
            write_lines(root / f"data/task1/raw/{split}.{language}", lines)
            tokenized = (line.lower().replace(".", " .") for line in lines)
            write_lines(root / f"data/task1/tok/{split}.lc.norm.tok.{language}", tokenized)
    return root


def seeing(source, image):
    """The perfect translator of that corpus."""
    pixel = np.array(image.convert("RGB").resize((1, 1)).getpixel((0, 0)) if image else 999)
    colour = next((name for name, rgb in COLOURS.items() if abs(pixel - rgb).max() < 20), "grau")
    thing = next((word for name, word in THINGS.items() if name in source.split()), "Ding")
    return f"Der {thing} da ist sehr {colour}."
