"""Tables as benchmarks and spreadsheets leave them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mmt.errors import InputError
from mmt.trial.data_folder import DataFolder
from tests.toys import write_lines

ROWS = [["a cat .", "eine katze .", "1.jpg"], ["a dog .", "ein hund .", "2.jpg"]]


def rows_of(root, pair="en-de"):
    split = DataFolder(root).splits(pair)["test"]
    columns = [split.source, split.target, split.images]
    return [list(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize(("ending", "sign"), [("csv", ","), ("csv", ";"), ("tsv", "\t")])
@pytest.mark.parametrize("title", [["Captions"], ["Captions||", "||", "Second try||"], ["Set|2"]])
def test_a_title_above_the_header_is_passed_over(tmp_path, ending, sign, title):
    lines = [*title, "English|German|Image", *map("|".join, ROWS)]
    write_lines(tmp_path / f"test.{ending}", [line.replace("|", sign) for line in lines])
    assert rows_of(tmp_path) == ROWS


def test_a_header_is_no_title_for_lacking_the_rows_empty_last_cell(tmp_path):
    write_lines(tmp_path / "test.csv", ["en,de,image", *(",".join([*row, ""]) for row in ROWS)])
    assert rows_of(tmp_path) == ROWS


def test_a_first_row_with_gaps_is_no_title_where_columns_are_numbered(tmp_path):
    write_lines(tmp_path / "test.csv", ["a bird .,,", *map(",".join, ROWS)])
    write_lines(tmp_path / "corpus.yaml", ["columns: {en: 1, de: 2}"])
    with pytest.raises(InputError, match="line 1: there is no 'de' sentence"):
        rows_of(tmp_path)


@pytest.mark.parametrize("header", ["from,to,image", "en,to,image"])
def test_a_test_set_without_the_pairs_columns_is_told_which_it_has(tmp_path, header):
    write_lines(tmp_path / "test.csv", [header, *map(",".join, ROWS)])
    with pytest.raises(InputError, match=f"Its columns are: {header.replace(',', ', ')}"):
        rows_of(tmp_path)


def test_the_pair_of_a_test_set_is_found_from_its_columns(tmp_path):
    write_lines(tmp_path / "test.csv", ["en,fr,image", *map(",".join, ROWS)])
    assert DataFolder(tmp_path).own_pair("en-de") == "en-fr"


def test_a_list_of_one_image_names_it(tmp_path):
    objects = [{"en": en, "de": de, "images": [image]} for en, de, image in ROWS]
    write_lines(tmp_path / "test.jsonl", map(json.dumps, objects))
    assert rows_of(tmp_path) == ROWS


def test_a_list_of_one_photo_in_parquet_is_read_and_of_two_refused(tmp_path):
    def write(count):
        objects = [
            {"en": en, "de": de, "images": [{"bytes": en.encode(), "path": image}] * count}
            for en, de, image in ROWS
        ]
        pq.write_table(pa.Table.from_pylist(objects), tmp_path / "test.parquet")

    write(1)
    assert rows_of(tmp_path) == ROWS
    assert DataFolder(tmp_path).photo_source("en-de").read("2.jpg") == b"a dog ."
    write(2)
    with pytest.raises(InputError, match="one image, not 2"):
        rows_of(tmp_path)
