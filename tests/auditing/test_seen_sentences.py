"""An audit's verdict does not rest on sentences that the corpus's training set has too."""

import json

import pytest
from PIL import Image

from tests.toys import write_lines

# It recalls a training sentence when it is shown that one's photo, and otherwise ignores the image.
RECALLS = """
def translate(sentences, images):
    replies = []
    for sentence, image in zip(sentences, images):
        number = int(sentence.split()[2])
        recalls = number < 12 and image is not None and image.info["name"] == f"{number}.png"
        replies.append(f"Das Ding {number} ist ganz {'rot und rund' if recalls else 'so oder so'}.")
    return replies
"""


@pytest.mark.parametrize(
    ("trained", "gains", "said"),
    [
        (range(50, 62), True, ""),
        (range(12), False, "12 of 24 sentences that are also in training"),
        (range(24), False, "every sentence is also in"),
    ],
)
def test_a_gain_on_trained_sentences_alone_is_none(tmp_path, mmt, trained, gains, said):
    (tmp_path / "images").mkdir()
    for split, numbers in {"train": trained, "val": [70, 71], "test": range(24)}.items():
        write_lines(tmp_path / f"{split}.en", [f"The thing {n} is like that." for n in numbers])
        targets = [f"Das Ding {n} ist ganz rot und rund." for n in numbers]
        write_lines(tmp_path / f"{split}.de", targets)
    write_lines(tmp_path / "image_splits/test.txt", [f"{n}.png" for n in range(24)])
    for number in range(24):
        Image.new("RGB", (2, 2), number).save(tmp_path / f"images/{number}.png")
    system = write_lines(tmp_path / "recalls.py", [RECALLS])
    done = mmt("audit", system, "--data", tmp_path, "--set", "audit_splits=test", "--json")
    found = json.loads(done.stdout)
    assert (found["gain"] == "better_with_image") == gains and said in found["sentence"]
