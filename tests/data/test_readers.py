"""Seeded properties of the readers: what a library wrote comes back, and damage gives a message.

`FUZZ_ROUNDS=100000 pytest tests/data/test_readers.py` goes on for longer.
"""

import csv
import io
import json
import os
import random
from contextlib import suppress

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from mmt.data.masking import read_mask
from mmt.data.names import box_of, image_name
from mmt.data.text import arriving_lines, read_lines
from mmt.data.vocabulary import Codec
from mmt.errors import InputError
from mmt.scoring.output_files import read_outputs
from mmt.scoring.score_files import read_scores
from mmt.support.files import file_digest
from mmt.trial.data_folder import DataFolder
from mmt.trial.inputs import text_warnings as warnings
from mmt.vision.image_records import ImageRecord
from mmt.vision.photo_sources import PhotoSource
from mmt.vision.photos import photo_faults
from mmt.vision.stored import LAYERS
from tests.data import distributed
from tests.toys import write_lines

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
WORDS = ["a", "bär", '"so"', 'x"', "it's", "1,5", ";", "NaN", "null", "#3", "猫", "{", "\\n", "en"]
SPLICES = [b"\t", b"\n", b"\r", b'"', b",", b"\0", b"\xff", b"{", b"]", b"null", b"-1", b"9" * 30]
SPLICES += [b"[]", b"{}", b"\\ud800", b"1e999", b"#xywh=", b"@@ ", "²\u2028".encode()]


def sentence(chance):
    return " ".join([*chance.choices(WORDS, k=chance.randrange(4)), f"w{chance.randrange(99)}"])


def write_csv(path, rows, chance, **dialect):
    with path.open("w", encoding=chance.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        ending = chance.choice(["\n", "\r\n"])
        writer = csv.DictWriter(file, list(rows[0]), lineterminator=ending, **dialect)
        writer.writeheader(), writer.writerows(rows)


def bare_tsv(path, rows, _):
    write_lines(path, ("\t".join(row) for row in [rows[0], *map(dict.values, rows)]))


WRITERS = {
    "csv": lambda path, rows, chance: write_csv(path, rows, chance, delimiter=chance.choice(",;")),
    "quoted.tsv": lambda path, rows, chance: write_csv(path, rows, chance, delimiter="\t"),
    "tsv": bare_tsv,
    "jsonl": lambda path, rows, chance: write_lines(
        path, (json.dumps(row, ensure_ascii=chance.random() < 0.5) for row in rows)
    ),
    "json": lambda path, rows, _: path.write_text(json.dumps(rows, indent=1)),
    "parquet": lambda path, rows, chance: pq.write_table(
        pa.Table.from_pylist(rows), path, row_group_size=chance.randrange(1, 9)
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_table_gives_back_its_rows(tmp_path, kind):
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        names = chance.sample(["en", "de", "image", "note"], 4)
        rows = [{name: sentence(chance) for name in names} for _ in range(chance.randrange(1, 9))]
        for split in ("train", "val"):
            WRITERS[kind](tmp_path / f"{split}.{kind.rpartition('.')[2]}", rows, chance)
        val = DataFolder(tmp_path).splits("en-de")["val"]
        expected = [[row[name] for row in rows] for name in ("en", "de", "image")]
        assert [val.source, val.target, val.images] == expected, seed


class Trickling(io.BytesIO):
    def __init__(self, data, chance):
        super().__init__(data)
        self.chance = chance

    def read1(self, _):
        return super().read1(self.chance.randrange(1, 9))


def test_lines_are_the_same_however_they_arrive(tmp_path):
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        lines = [*(chance.choice(["", sentence(chance)]) for _ in range(5)), "last"]
        text = chance.choice(["\n", "\r\n"]).join(lines) + chance.choice(["", "\n"])
        (tmp_path / "text").write_bytes(data := text.encode(chance.choice(["utf-8", "utf-8-sig"])))
        arrived = [line for part in arriving_lines(Trickling(data, chance), "") for line in part]
        assert arrived == read_lines(tmp_path / "text") == lines
        with suppress(InputError):
            list(arriving_lines(Trickling(spoiled(data, chance), chance), ""))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"one\rtwo\rthree\r", "carriage return"),
        ("one\ntwo\n".encode("utf-16-le"), "UTF-16"),
        ("你好\n".encode("utf-16-be"), "UTF-16"),
    ],
)
def test_lines_that_would_be_misread_are_refused(tmp_path, data, message):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_lines(tmp_path / "text")
    with pytest.raises(InputError, match=message):
        list(arriving_lines(io.BytesIO(data), "stdin"))


@pytest.mark.parametrize("text", ["hat, Red,dog", "hat;red;dog\n", '["hat", "red", "dog"]'])
def test_a_word_list_may_have_commas(tmp_path, text):
    mask = read_mask(f"words:{write_lines(tmp_path / 'words', [text])}")
    assert mask.apply("a red hat , a dog") == "a <mask> <mask> , a <mask>"


def test_only_a_captions_number_or_a_box_is_cut_from_a_name():
    names = {"a.jpg#3": "a.jpg", "photo #3.jpg": "photo #3.jpg", "#1/a#2.png#0": "#1/a#2.png"}
    assert {line: image_name(line) for line in names} == names
    assert (image_name("7#xywh=-1,2,3,4"), box_of("7#xywh=-1,2,3,4")) == ("7", (-1, 2, 3, 4))


ARCHIVES = {
    "folder": distributed.write_folder,
    "a.zip": distributed.write_zip,
    "a.tar": distributed.write_tar,
    "a.tar.gz": distributed.write_tar,
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_name_finds_its_own_photo_or_none(tmp_path, kind):
    for seed in range(ROUNDS // 4):
        chance = random.Random(seed)
        parts = [["", "a/", "b/a/"], ["1", "11", "bär #1"], [".jpg", ".PNG"]]
        names = sorted({"".join(map(chance.choice, parts)) for _ in range(6)})
        files = {name: name.encode() * chance.randrange(1, 300) for name in names}
        (folder := tmp_path / str(seed)).mkdir()
        album = PhotoSource.at([ARCHIVES[kind](folder / kind, files)])
        assert {name: album.read(name) for name in names} == files
        for stem in parts[1]:
            fitting = [data for name, data in files.items() if name.split("/")[-1][:-4] == stem]
            if len(fitting) == 1:
                assert album.read(stem) == fitting[0]
                continue
            with pytest.raises(InputError if fitting else FileNotFoundError):
                album.read(stem)


def spoiled(data, chance):
    for _ in range(chance.choice([1, 1, 2, 5])):
        start = chance.randrange(len(data) + 1)
        splice = chance.choice([chance.choice(SPLICES), chance.randbytes(1), b""])
        end = start + chance.choice([0, 1, len(splice), len(splice), 20, len(data)])
        data = data[:start] + splice + data[end:]
    return data


def refusals(files, read):
    """Spoil one file at a time. Anything but an InputError fails the test."""
    count, first = 0, int(os.environ.get("FUZZ_SEED", "0"))
    for seed in range(first, first + ROUNDS):
        chance = random.Random(seed)
        whole = (path := chance.choice(files)).read_bytes()
        path.write_bytes(spoiled(whole, chance))
        try:
            read()
        except InputError:
            count += 1
        path.write_bytes(whole)
    return count


@pytest.mark.parametrize("write", distributed.WITH_PHOTOS, ids=lambda write: write.__name__)
def test_a_spoiled_corpus_gives_no_traceback(tmp_path, write):
    def read():
        data = DataFolder(tmp_path)
        warnings(data, "en-de")
        if (images := data.splits("en-de")["val"].images) and data.photo_source("en-de"):
            photo_faults(data.photo_source("en-de").photos(images[:2]))

    write(tmp_path)
    files = [path for path in sorted(tmp_path.rglob("*.*")) if path.is_file()]
    assert refusals([path for path in files if path.suffix != ".png"], read)


def test_shuffled_output_comes_back_in_order_and_spoiled_output_gives_no_traceback(tmp_path):
    chance = random.Random(0)
    lines = [sentence(chance) for _ in range(12)]
    numbered = chance.sample(list(enumerate(lines)), len(lines))
    printed = (f"T-{n}\t{text}\nH-{n}\t-0.1\t{text}\nH-{n}\t-0.2\tworse" for n, text in numbered)
    scored = (f"{system}\tSegment {n}\tscore: {n}" for n, _ in numbered for system in "ab")
    files = [write_lines(tmp_path / "generate", printed), write_lines(tmp_path / "comet", scored)]
    references, (output,), *_ = read_outputs(files[:1], files[:1])
    assert references == output.lines == lines
    assert read_scores(files[1:]).tolist() == [list(range(12))] * 2

    def read():
        with suppress(InputError):
            read_mask(f"words:{files[0]}")
        read_outputs(files[:1], files[:1]), read_scores(files[1:])

    assert refusals(files, read)


def test_spoiled_vatex_gives_no_traceback(tmp_path):
    distributed.vatex(tmp_path)
    files = sorted(tmp_path.rglob("*.*"))
    assert refusals(files, lambda: read_features(tmp_path, "en-zh", "i3d"))


def read_features(root, pair, name):
    data = DataFolder(root)
    for kind in LAYERS:
        for file in data.files(pair, name, kind).values():
            assert file.checked_digest
    Codec.learn(data.splits(pair)["train"].source, [], 2, joint=True)
    warnings(data, pair)


def recorded_npy(root, split, values):
    path = root / f"features_resnet50/{split}-resnet50-avgpool.npy"
    np.save(path, values[:, 0])
    names = read_lines(root / f"image_splits/{split}.txt")
    ImageRecord(names[::-1], names, [], file_digest(path)).write_beside(path)


def pth(root, split, values):
    torch.save(torch.from_numpy(values), root / f"features_resnet50/{split}.pth")


def hdf5(root, split, values):
    name = f"features_resnet50/flickr30k_{split}_resnet50_cnn_features.hdf5"
    with h5py.File(root / name, "w") as file:
        file["global_feats"], file["local_feats"] = values[:, 0], values.reshape(len(values), -1)


@pytest.mark.parametrize("write", [recorded_npy, pth, hdf5], ids=lambda write: write.__name__)
def test_spoiled_features_give_no_traceback(tmp_path, write):
    distributed.plain(tmp_path)
    (tmp_path / "features_resnet50").mkdir()
    for split, count in distributed.SIZES.items():
        write(tmp_path, split, np.random.default_rng(0).random((count, 4, 2), np.float32))
    files = sorted(tmp_path.glob("features_resnet50/*"))
    assert refusals(files, lambda: read_features(tmp_path, "en-de", "resnet"))
