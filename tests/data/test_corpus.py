"""Text as people save it, other corpora, and the download."""

import gzip
import hashlib
import json
import shutil
import threading
import unicodedata
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mmt.data.masking import canonical_mask, read_mask
from mmt.data.readers.download import CHECKSUMS, fetch_multi30k
from mmt.data.text import read_lines
from mmt.data.tokenizing import tokenize
from mmt.data.vocabulary import END, Codec, Segmenter
from mmt.errors import InputError
from mmt.scoring.word_accuracy import color_accuracy
from mmt.trial.data_folder import DataFolder
from tests.toys import TOY, flags, text_file, toy_trial, write_lines

SAVINGS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "no final newline": lambda data: data.rstrip(b"\n"),
    "blank lines at the end": lambda data: data + b"\n \n",
    "trailing spaces": lambda data: data.replace(b"\n", b" \t\n"),
    "decomposed accents": lambda data: unicodedata.normalize("NFD", data.decode()).encode(),
    "line separator": lambda data: data.replace(b" ", "\u2028".encode(), 3),
    "next line and form feed": lambda data: data.replace(b" ", " \x85\x0c".encode(), 3),
}


def splits_of(root, pair="en-de"):
    return DataFolder(root).splits(pair)


def plain_corpus(world, root, names=("train", "valid", "test")):
    for name, split in zip(names, splits_of(world).values(), strict=True):
        write_lines(root / f"{name}.en", split.source)
        write_lines(root / f"{name}.de", split.target)
    return root


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_reads_the_same_however_it_was_saved(world, own_world, saving):
    for path in (
        text_file(own_world, "train", "de"),
        own_world / "data/task1/image_splits/val.txt",
    ):
        path.write_bytes(SAVINGS[saving](path.read_bytes()))
    assert splits_of(own_world) == splits_of(world)


def test_gzip_reads_the_same(world, own_world):
    path = text_file(own_world, "val", "en")
    path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    assert splits_of(own_world) == splits_of(world)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: [*lines[:4], "grün".encode("cp1252"), *lines[5:]], "line 5: not UTF-8"),
        (lambda lines: [*lines[:2], b"", *lines[2:]], "line 3: the line is blank"),
        (lambda lines: lines[1:], "has 15"),
        (lambda lines: [], "is empty"),
        (lambda lines: [b"wort " * 2000, *lines[1:]], "line 1: past the limit"),
    ],
)
def test_a_faulty_file_is_refused_by_name(own_world, tmp_path, mmt, mmt_grid, spoil, message):
    path = text_file(own_world, "val", "de")
    path.write_bytes(b"\n".join(spoil(path.read_bytes().splitlines())))
    places = ["--data", own_world, "--out", tmp_path / "out"]
    for done in (mmt("train", *places), mmt_grid("--space", "demo", *places)):
        assert done.returncode == 2 and str(path) in done.stderr and message in done.stderr
    assert not (tmp_path / "out").exists()


def test_check_shows_everything_that_is_wrong_at_once(own_world, mmt):
    train = splits_of(own_world)["train"]
    write_lines(text_file(own_world, "test2", "en"), train.source[:3])
    write_lines(text_file(own_world, "val", "de"), ["zu kurz"])
    write_lines(text_file(own_world, "test", "de"), ["a", "", "b"])
    done = mmt("check", "--data", own_world)
    assert done.returncode == 2 and done.stdout.count("Fault:") == 2
    assert "3 of 3 source sentences in test2 are also in train" in done.stdout
    assert "train: 96 sentences" in done.stdout and "regions features (96, 7, 64)" in done.stdout


def test_a_plain_folder_trains_and_a_test_set_may_lack_references(world, tmp_path):
    corpus = plain_corpus(world, tmp_path / "corpus")
    shutil.copy(corpus / "test.en", corpus / "test_blind.en")
    result, expected = toy_trial(corpus, tmp_path / "a"), toy_trial(world, tmp_path / "b")
    assert result["scores"] == expected["scores"]
    written = tmp_path / "a/trials" / result["id"] / "hypotheses"
    assert (written / "test_blind.txt").read_text() == (written / "test.txt").read_text()


def test_a_manifest_gives_names_raw_text_and_characters(tmp_path):
    for split in ("learn", "tune"):
        write_lines(tmp_path / f"{split}-en.txt", ['A dog\'s "ball" flies, Sir.'])
        write_lines(tmp_path / f"{split}-zh.txt", ["狗的 球。"])
    manifest = ["splits:", "  train: learn-{lang}.txt", "  dev: tune-{lang}.txt"]
    write_lines(tmp_path / "corpus.yaml", [*manifest, "raw: yes", "characters: zh"])
    val = splits_of(tmp_path, "en-zh")["val"]
    assert val.source == ["a dog &apos;s &quot; ball &quot; flies , sir ."]
    assert val.target == ["狗 的 球 。"]
    write_lines(tmp_path / "corpus.yaml", [*manifest, "charaters: zh"])
    with pytest.raises(InputError, match="Did you mean 'characters'"):
        DataFolder(tmp_path)


def test_either_direction_is_a_pair_and_a_missing_language_is_named(world):
    assert splits_of(world, "de-en")["val"].source == splits_of(world)["val"].target
    with pytest.raises(InputError, match="Languages found for train: de, en"):
        splits_of(world, "en-fr")


def test_long_training_pairs_are_counted(own_world, tmp_path, mmt):
    path = text_file(own_world, "train", "de")
    write_lines(path, ["wort " * 300, "wort " * 5000, *read_lines(path)[2:]])
    done = mmt("train", "--data", own_world, "--out", tmp_path, *flags(**TOY))
    assert done.returncode == 0 and "Leaving out 2 training pairs" in done.stderr


def test_markers_in_a_sentence_stay_text():
    codec = Codec.learn(["a </s> b"], ["<pad> c"], merges=0, joint=True)
    ids = codec.encode_target("a </s> <pad>")
    assert ids.count(END) == 1 and codec.decode(ids) == "a </s> <pad>"


def test_tokenising_gives_multi30ks_own_form(real_data):
    folder, differing = real_data / "multi30k/data/task1", 0
    for language in ("en", "de", "fr", "cs"):
        raw = read_lines(folder / f"raw/val.{language}.gz")
        theirs = read_lines(folder / f"tok/val.lc.norm.tok.{language}")
        differing += sum(tokenize(a, language) != b for a, b in zip(raw, theirs, strict=True))
    assert differing <= 3


def test_masks(tmp_path):
    words = write_lines(tmp_path / "words.txt", ["Hat", "in"])
    expected = {
        "Keep:2": "a man _ _ _ _",
        "colors": "a man in a _ hat",
        "people": "a _ in a red hat",
        f"words:{words}": "a man _ a red _",
    }
    for value, masked in expected.items():
        mask = read_mask(canonical_mask(value))
        assert mask.apply("a man in a red hat") == masked.replace("_", "<mask>")
    sources, references = ["a red hat", "a blue car", "a dog"], ["roter hut", "blaues auto", "hund"]
    found = ["dunkelroter hut", "grünes auto", "roter hund"]
    accuracy = color_accuracy(sources, found, references, read_mask("colors"), "de")
    assert accuracy == {"color_accuracy": 0.5, "color_words": 2}


@pytest.fixture
def served(own_world, tmp_path, monkeypatch):
    """The world's text behind a server on loopback, and the file of its checksums."""
    files = sorted(own_world.glob("data/*/*/*"))
    sums = [
        f"{f.relative_to(own_world)} {hashlib.sha256(f.read_bytes()).hexdigest()}" for f in files
    ]
    handler = partial(SimpleHTTPRequestHandler, directory=own_world)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("MMT_MULTI30K_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MMT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield write_lines(tmp_path / "checksums.txt", sums)
        server.shutdown()


def test_the_text_is_downloaded_once(world, own_world, served):
    root = fetch_multi30k(served)
    shutil.rmtree(own_world / "data")
    assert fetch_multi30k(served) == root and splits_of(root) == splits_of(world)


def test_a_download_that_differs_or_is_gone_names_the_file(own_world, served):
    write_lines(text_file(own_world, "val", "de"), ["changed"])
    with pytest.raises(InputError, match=r"val.lc.norm.tok.de: its checksum differs.*--data"):
        fetch_multi30k(served)
    text_file(own_world, "val", "de").unlink()
    with pytest.raises(InputError, match=r"val.lc.norm.tok.de: HTTPError.*--data"):
        fetch_multi30k(served)


def test_the_pinned_checksums_are_those_of_a_real_copy(real_data):
    for name, checksum in map(str.split, read_lines(CHECKSUMS)):
        content = (real_data / "multi30k" / name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == checksum.removeprefix("sha256:")


def test_a_dry_run_describes_the_trial_and_writes_nothing(world, tmp_path, mmt):
    done = mmt("train", "--data", world, "--out", tmp_path, "--dry-run", *flags(**TOY))
    assert list(json.loads(done.stdout)) == ["id", "config", "vocabulary", "parameters"]
    assert not list(tmp_path.iterdir())


def test_cached_subwords_equal_those_found_from_the_merges_alone():
    sentences = ["ein hund bellt", "zwei hunde bellen <mask>", "hunde und ein bär"] * 2
    learned, cached = (Segmenter.learn(sentences, 8) for _ in range(2))
    plain = Segmenter(learned.merges)
    for sentence in [*sentences, "ungesehene bären"]:
        assert learned.split(sentence) == cached.split(sentence) == plain.split(sentence)
        assert " ".join(cached.join(cached.split(sentence)).values()) == sentence
    assert len(cached.split(sentences[1])) > 4
