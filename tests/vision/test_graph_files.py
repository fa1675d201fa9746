"""A graph file links subwords to objects, and each link must reach the word that it names."""

import numpy as np
import pytest

from mmt.trial.data_folder import DataFolder
from tests.toys import write_lines


@pytest.mark.parametrize(
    ("subwords", "pair", "word"),
    [("a dog runs", "1-1", 1), ("a dog runs", "2-1", 2), ("do@@ gs run fast", "1-1", 0)],
)
def test_a_link_goes_to_the_word_of_its_subword(tmp_path, subwords, pair, word):
    folder = tmp_path / "features_own"
    folder.mkdir()
    for split in ("train", "val"):
        for language in ("en", "de"):
            write_lines(tmp_path / f"{split}.{language}", [subwords.replace("@@ ", "")])
        write_lines(folder / f"{split}.bpe.en", [subwords])
        write_lines(folder / f"{split}.bpe.graph", [f"dog.jpg {pair}"])
        np.save(folder / f"{split}-own-objects.npy", np.ones((1, 2, 4), np.float32))
    links = DataFolder(tmp_path).files("en-de", "own", "objects")["train"].bank().own["links"]
    assert links[0, :, 0].tolist() == [-1] * word + [1]
