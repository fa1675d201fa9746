from pathlib import Path

from mmt.support.paths import split_paths


def test_a_plus_joins_files_unless_it_is_part_of_a_name(tmp_path):
    (tmp_path / "en+de").mkdir()
    names = ["en+de/words.txt", "other.txt", "c++.txt"]
    for name in names:
        (tmp_path / name).touch()
    wanted = [tmp_path / name for name in names]
    assert split_paths("+".join(names), tmp_path) == wanted
    assert split_paths("+".join(map(str, wanted))) == wanted
    assert split_paths("lost.txt + gone.txt") == [Path("lost.txt"), Path("gone.txt")]
