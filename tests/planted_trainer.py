"""Tiny trainers of a user's own, for the synthetic world. Each takes a fraction of a second.

Both look a sentence's words up in a table that they learn from the training text.
`needs_its_image` also learns from the features which gender and which sense to write.
`gains_from_any_image` ignores what the images show, but slips less often whenever it has some.
"""

import sys

TRAINER = """
import os, sys
from collections import Counter, defaultdict
from pathlib import Path
import numpy as np

data, out, seed = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
has_images = os.environ["MMT_IMAGES"] != "none"

def lines(name):
    return (data / name).read_text().splitlines()

def inputs(split):
    source = lines(f"{split}.{os.environ['MMT_SRC']}")
    columns = [np.array([[word in line.split() for word in words] + [1] for line in source], float)]
    if READS_IMAGES and has_images:
        columns.append(np.load(data / "features" / f"{split}.npy"))
    return source, np.hstack(columns)

words = sorted({word for line in lines("train.en") for word in line.split()})
_, x = inputs("train")
targets = [line.split() for line in lines("train.de")]
known = sorted({word for line in targets for word in line})
y = np.array([[word in line for word in known] for line in targets], float)
weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
place = {w: np.mean([t.index(w) / len(t) for t in targets if w in t]) for w in known}
slips = 0.002 if has_images or READS_IMAGES else 0.15
slips += float(os.environ.get("TRAINER_SLIPS", 0))

for split in lines("to_translate.txt"):
    random = np.random.default_rng(seed)
    chances = inputs(split)[1] @ weights
    kept = (chances > 0.5) & (random.random(chances.shape) > slips)
    chosen = [sorted(np.array(known)[row], key=place.get) for row in kept]
    (out / f"{split}.txt").write_text("".join(" ".join(line) + "\\n" for line in chosen))

for split in lines("to_score.txt") if WRITES_NLL else []:
    chances = np.clip(inputs(split)[1] @ weights, 0.01, 0.99)
    with open(out / f"{split}.nll", "w") as file:
        for row, line in zip(chances, lines(f"{split}.de")):
            present = np.isin(known, line.split())
            print(-np.log(np.where(present, row, 1 - row)).sum(), 10, file=file)
"""


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def _write(path, reads_images, writes_nll):
    constants = f"READS_IMAGES, WRITES_NLL = {reads_images}, {writes_nll}"
    return write_script(path, f"#!{sys.executable}\n{constants}\n{TRAINER}")


def needs_its_image(folder, writes_nll=True):
    return _write(folder / "seeing.py", True, writes_nll)


def gains_from_any_image(folder, writes_nll=False):
    return _write(folder / "regularised.py", False, writes_nll)
