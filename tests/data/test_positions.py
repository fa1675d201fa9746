"""Masks that come from a file of positions."""

import pytest

from mmt.data.masking import read_positions
from mmt.data.text import read_lines
from mmt.errors import InputError
from tests.toys import TOY, flags, text_file, write_lines

SOURCES = {
    "test": ["a cat ."],
    "train": ["a man &apos;s dog sees a dog .", "it rains ."],
    "val": ["red , white ."],
}


def positions(folder, *files):
    paths = (write_lines(folder / f"{n}.position", lines) for n, lines in enumerate(files))
    return read_positions(f"positions:{'+'.join(map(str, paths))}", SOURCES)


def test_the_same_words_are_hidden_in_tokens_and_in_raw_text(tmp_path):
    mask, left_out = positions(tmp_path, ["6 ", "-1", "0"], ["1", "-1", "2", "1"])
    assert left_out == ["test"]
    assert mask.apply(SOURCES["train"][0]) == "a <mask> &apos;s dog sees a <mask> ."
    assert mask.apply("Red, white.") == "<mask>, <mask>."
    assert mask.apply("it rains .") == "it rains ."


@pytest.mark.parametrize(
    "lines, told", [(["0"] * 5, "has 5 lines"), (["0", "3", "0"], "line 2: '3' are not positions")]
)
def test_positions_of_other_text_are_refused(tmp_path, lines, told):
    with pytest.raises(InputError, match=told):
        positions(tmp_path, lines)


def test_a_trial_says_what_is_hidden_and_follows_the_files_content(world, tmp_path, mmt):
    lines = [x for split in ("train", "val") for x in read_lines(text_file(world, split, "en"))]
    file = tmp_path / "first.position"
    for position in (0, 1):
        write_lines(file, [str(position)] * len(lines))
        keys = flags(**TOY, mask=f"positions:{file}")
        done = mmt("train", "--data", world, "--out", tmp_path / "out", *keys)
        words = lines[0].split()
        words[position] = "<mask>"
        assert f"hides {len(lines)} of" in done.stderr and " ".join(words) in done.stderr
        assert "test is left out" in done.stdout
    assert len(list(tmp_path.glob("out/trials/*/result.json"))) == 2
