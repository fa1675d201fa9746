"""Corpora as they are distributed, each against the same corpus in the plain layout."""

import io
import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.resolve import resolve
from mmt.trial.data_folder import DataFolder
from mmt.trial.inputs import text_warnings as warnings
from mmt.trial.kinds import trial_of
from tests.data import distributed
from tests.data.distributed import SIZES, pairs, plain, write_sides
from tests.toys import TOY, flags, history_of, toy_trial, write_lines

BRIEF = {"max_epochs": 1, "audit_shuffles": 0, "output_ratio": 0, "beam": 1, "merges": 20}
P1_NAMES = ["train", "valid", "test.2016"]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return distributed.write_vit(tmp_path_factory.mktemp("vit"))


def outcome(root, **settings):
    result = toy_trial(root, root.parent / f"{root.name}-out", fusion="gated", **BRIEF, **settings)
    return history_of(result), list(result["scores"].values())


@pytest.fixture(scope="module")
def expected(tmp_path_factory, vit):
    """The plain layout, and what training on it gives."""
    from mmt.cli.features import features

    plain(root := tmp_path_factory.mktemp("plain"))
    features(root, root / "images", "vit", str(vit))
    return root, outcome(root, features="vit")


@pytest.mark.parametrize("write", distributed.WITH_PHOTOS, ids=lambda write: write.__name__)
def test_a_layout_with_its_photos_gives_the_plain_losses(tmp_path, mmt, vit, expected, write):
    write(root := distributed.write_folder(tmp_path / "corpus", {"README.md": b""}))
    assert mmt("features", "--data", root, "--network", "vit", "--weights", vit).returncode == 0
    assert outcome(root, features="vit") == expected[1]
    report = mmt("check", "--data", root, "--set", "features=vit").stdout
    assert "Passed over" not in report and "missing" not in report and "No faults" in report
    shown = Image.open(io.BytesIO(DataFolder(root).thumbnails("en-de", "val")[2]))
    assert shown.size == distributed.BOX[2:]


def cut_into_subwords(line):
    return re.sub(r"(\w{4})(?=\w)", r"\1@@ ", line)


def features_of(expected, split):
    return np.load(expected[0] / f"features_vit/{split}-vit-avgpool.npy")


def test_p1s_release_is_joined_and_follows_its_row_numbers(tmp_path, expected):
    write_sides(root := tmp_path / "p1", "{}.{}", P1_NAMES, cut_into_subwords)
    write_sides(root, "{}.bert.{}", P1_NAMES)
    whole = np.concatenate([features_of(expected, split) for split in SIZES])
    order = np.random.default_rng(0).permutation(len(whole))
    np.save(root / "resnet50-avgpool.npy", whole[np.argsort(order)])
    for name, rows in zip(P1_NAMES, np.split(order, [24, 29]), strict=True):
        write_lines(root / f"{name}.vision.en", rows + 1)
    assert outcome(root) == expected[1]
    write_lines(root / "valid.vision.en", [1, 2, 36, 4, 5])
    with pytest.raises(InputError, match="has 35 rows, but line 3 of val asks for row 36"):
        outcome(root)


def test_fairseq_mmt_is_read_and_its_test_sets_are_said_to_be_guessed(tmp_path, expected):
    write_sides(root := tmp_path / "multi30k", "{}.{}", P1_NAMES)
    (tmp_path / "vit_tiny").mkdir()
    for split, name in zip(SIZES, ["train", "valid", "test"], strict=True):
        tokens = torch.rand(SIZES[split], 5, 8)
        tokens[:, 0] = torch.from_numpy(features_of(expected, split))
        torch.save(tokens, tmp_path / f"vit_tiny/{name}.pth")
    assert outcome(root, features="vit_tiny") == expected[1]
    config = resolve({"fusion": "gated", "features": "vit_tiny"})
    (guess,) = [
        line for line in trial_of(config, DataFolder(root)).inputs.warnings if ".pth" in line
    ]
    assert "test.pth" in guess and "taken as test.2016" in guess


def texts(root, pair="en-de"):
    return {
        n: [*zip(s.source, s.target, strict=True)] for n, s in DataFolder(root).splits(pair).items()
    }


@pytest.mark.parametrize(
    ("template", "names", "test"),
    [
        ("{}.lc.norm.tok.{}", SIZES, "test"),
        ("{}.{}", ["Train", "Dev", "Test"], "test"),
        ("{}.{}", ["train", "valid", "test.2016"], "test.2016"),
        ("en-de/news-{}.{}.txt", SIZES, "test"),
    ],
)
def test_other_names_are_read(tmp_path, template, names, test):
    write_sides(tmp_path, template, names)
    assert texts(tmp_path) == {"train": pairs("train"), "val": pairs("val"), test: pairs("test")}


@pytest.mark.parametrize(
    "cut",
    [
        cut_into_subwords,
        lambda line: re.sub(r"(\w{4})(?=\w)", r"\1 ", f"▁{line.replace(' ', ' ▁')}"),
        lambda line: re.sub(r"(\w{4})(?=\w)", r"\1 ##", line),
    ],
)
def test_segmented_text_is_joined_unless_the_marks_are_text(tmp_path, cut):
    write_sides(tmp_path, "{}.{}", change=cut)
    assert texts(tmp_path)["test"] == pairs("test")
    assert "already cut into subwords" in warnings(DataFolder(tmp_path), "en-de")[0]
    write_lines(tmp_path / "corpus.yml", ["segmented: false"])
    assert texts(tmp_path)["test"] == [tuple(map(cut, pair)) for pair in pairs("test")]


def test_every_file_is_accounted_for_and_training_repeats_the_surprises(tmp_path, mmt):
    write_sides(root := tmp_path / "data", "{}.{}")
    strays = ["newstest2014.en", "train.fr", "notes.txt", "corpus.yaml.txt", "x.npy", "old/a.en"]
    for name in strays:
        write_lines(root / name, ["text"])
    report = mmt("check", "--data", root).stdout.splitlines()
    for path in root.iterdir():
        start = "Read" if re.fullmatch(r"(train|val|test)\.(en|de)", path.name) else "Passed over"
        assert any(line.startswith(start) and f" {path.name}" in line for line in report), path
    trained = mmt("train", "--data", root, "--dry-run", *flags(**TOY)).stderr
    for warning in ("newstest2014.en: passed over", "only corpus.yaml is read"):
        assert warning in "\n".join(report) and warning in trained


@pytest.mark.parametrize("folder", ["", "data"])
def test_check_finds_the_pair_unless_one_was_asked_for(tmp_path, mmt, folder):
    for name in ("train.zh", "train.en", "val.zh", "val.en"):
        write_lines(tmp_path / folder / name, ["一只黑猫睡在木椅上" if "zh" in name else "a cat ."])
    done = mmt("check", "--data", tmp_path)
    assert "en-zh" in done.stdout and "as with `raw: cased`" in done.stdout
    assert mmt("check", "--data", tmp_path, "--set", "pair=en-de").returncode == 2


@pytest.mark.parametrize(
    ("language", "raw", "tokens"),
    [
        ("tr", "İki çocuk IRMAK'ta.", "iki çocuk ırmak &apos; ta ."),
        ("fa", "او می\u200cرود.", "او می\u200cرود ."),
        ("th", "ผู้หญิง เก้าอี้", "ผู้หญิง เก้าอี้"),
    ],
)
def test_tokenising_cuts_no_word(tmp_path, language, raw, tokens):
    for split in ("train", "val"):
        write_lines(tmp_path / f"{split}.{language}", [raw])
        write_lines(tmp_path / f"{split}.en", ["Two."])
    write_lines(tmp_path / "corpus.yaml", ["raw: true"])
    assert texts(tmp_path, f"{language}-en")["val"] == [(tokens, "two .")]


def test_characters_on_both_sides_need_no_merges(tmp_path, mmt):
    for split in ("train", "val"):
        (
            write_lines(tmp_path / f"{split}.zh", ["黑猫"]),
            write_lines(tmp_path / f"{split}.ja", ["黒い猫"]),
        )
    write_lines(tmp_path / "corpus.yaml", ["characters: [zh, ja]"])
    done = mmt("train", "--data", tmp_path, "--set", "pair=zh-ja", "--dry-run")
    assert json.loads(done.stdout)["vocabulary"] == 8  # four characters and four special ids


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("val.tsv", ["en\tde", "a\tb", "c"], "line 3: 1 cells"),
        ("val.tsv", ["en\tde", "a\tb", "\td"], "line 3: there is no 'en' sentence"),
        ("val.tsv", ["en\tde\timage", "a\tb\t1.jpg", "c\td\t"], "line 3: there is no image"),
        ("val.tsv", ["en\tde\ten", "a\tb\tc"], "two columns named 'en'"),
        ("train.tsv", ["source\ttarget", "a\tb"], "columns: {en: source, de: target}"),
        ("dev.tsv", ["en\tde", "a\tb"], "could both be val"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, name, lines, message):
    for split in ("train", "val"):
        write_lines(tmp_path / f"{split}.tsv", ["en\tde", "a\tb"])
    write_lines(tmp_path / name, lines)
    with pytest.raises(InputError, match=re.escape(message)):
        texts(tmp_path)


def test_a_missing_shard_is_refused(tmp_path):
    distributed.parquet(tmp_path)
    (tmp_path / "data/train-00000-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="Give each shard once"):
        texts(tmp_path)


def test_multi30k_cut_by_subword_nmt_is_multi30k(real_data, tmp_path):
    from subword_nmt.apply_bpe import BPE
    from subword_nmt.learn_bpe import learn_bpe

    folder = real_data / "multi30k/data/task1/tok"
    for language in ("en", "de"):
        lines = read_lines(folder / f"train.lc.norm.tok.{language}")[16_000:17_000]  # two are "@@"
        learn_bpe(lines, codes := io.StringIO(), 200)
        write_lines(tmp_path / f"train.{language}", map(BPE(codes).segment, lines))
        shutil.copy(folder / f"val.lc.norm.tok.{language}", tmp_path / f"val.{language}")
    assert DataFolder(tmp_path).splits("en-de")["train"].target == lines


def test_a_repositorys_root_points_to_its_corpus(tmp_path):
    write_sides(tmp_path / "data/multi30k-en-de", "{}.{}")
    with pytest.raises(InputError, match="data/multi30k-en-de, pass that as --data"):
        texts(tmp_path)


def test_photos_and_features_beside_the_text_are_not_taken_for_languages(tmp_path):
    write_sides(tmp_path, "{}.{}")
    distributed.write_folder(tmp_path, {"COCO_train2014_1.jpg": b"", "dev-set.npy": b""})
    assert not [each for each in warnings(DataFolder(tmp_path), "en-de") if "passed" in each]


def test_visual_genome_may_come_back_from_a_spreadsheet(tmp_path):
    for split in ("train", "val"):
        write_lines(tmp_path / f"{split}.tsv", ["17\t1.0\t2.0\t3.0\t4.0\ta cat\teine katze\t"])
    val = DataFolder(tmp_path).splits("en-de")["val"]
    assert (val.source, val.target, val.images) == (["a cat"], ["eine katze"], ["17#xywh=1,2,3,4"])


@pytest.mark.parametrize("role", ["images", "img"])
def test_a_misspelt_role_of_a_column_is_refused(tmp_path, role):
    distributed.named_columns_and_tar(tmp_path)
    write_lines(tmp_path / "corpus.yaml", [f"columns: {{en: from, de: to, {role}: file}}"])
    with pytest.raises(InputError, match="Did you mean 'image'"):
        texts(tmp_path)


def test_tables_that_are_named_for_training_leave_the_other_splits_their_names(tmp_path):
    parts = {"part1": pairs("train")[:9], "part2": pairs("train")[9:]}
    for name, rows in (parts | {"val": pairs("val"), "test": pairs("test")}).items():
        write_lines(tmp_path / f"{name}.tsv", map("\t".join, rows))
    described = ["splits: {train: 'part*.tsv'}", "columns: {en: 1, de: 2}"]
    write_lines(tmp_path / "corpus.yaml", described)
    assert texts(tmp_path) == {split: pairs(split) for split in SIZES}
