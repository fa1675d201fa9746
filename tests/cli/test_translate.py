"""`mmt translate` and the Python interface."""

import json
import os
import select
import shutil
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from mmt import api
from mmt.cli import translate
from mmt.cli.arriving import counted_blocks
from mmt.data.text import read_lines
from mmt.errors import InputError
from tests.toys import TOY, feature_file, text_file, write_lines


@pytest.fixture(scope="module")
def trials(large_world, tmp_path_factory):
    settings = TOY | {"width": 32, "merges": 40, "max_epochs": 3, "dropout": 0, "audit_shuffles": 0}
    out = tmp_path_factory.mktemp("trials")
    return {
        fusion: Path(api.train(large_world, out, "cpu", **settings, fusion=fusion)["folder"])
        for fusion in ("none", "gated")
    }


def test_a_moved_model_gives_the_trials_translations_in_any_blocks(
    trials, large_world, tmp_path, mmt, monkeypatch
):
    model = shutil.copytree(trials["gated"] / "model", tmp_path / "mön modèle")
    source, features = text_file(large_world, "test", "en"), feature_file(large_world, "test")
    stored = (trials["gated"] / "hypotheses/test.txt").read_text()
    assert len(set(stored.splitlines())) > 20
    assert mmt("translate", model, "--input", source, "--features", features).stdout == stored
    monkeypatch.setattr(translate, "BLOCK_LINES", 7)
    piped = b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b" \r\n") + b"\n\n"
    assert mmt("translate", model, "--features", features, stdin=piped).stdout == stored + "\n\n"


def test_an_empty_line_gives_an_empty_line_and_moves_no_image(trials, large_world, mmt):
    lines = read_lines(text_file(large_world, "test", "en"))
    expected = read_lines(trials["gated"] / "hypotheses/test.txt")
    lines[0] = lines[5] = expected[0] = expected[5] = ""
    lines[2] = lines[2].replace(" ", "\u2028")
    features = ["--features", feature_file(large_world, "test")]
    done = mmt("translate", trials["gated"], *features, stdin="\n".join(lines).encode())
    assert done.stdout.splitlines() == expected
    assert mmt("translate", trials["none"], stdin=b"\n\n").stdout == "\n\n"


def test_input_in_any_form_gives_the_same_translation(trials, mmt):
    tokenised = mmt("translate", trials["none"], stdin=b"the singer sees a red bat .\n")
    raw = mmt("translate", trials["none"], "--raw", stdin=b"The singer sees a red bat.\n")
    assert tokenised.stdout.endswith(" .\n") and raw.stdout == tokenised.stdout.replace(" .", ".")
    assert not raw.stderr and not tokenised.stderr
    lines = b"The singer sees a red bat.\nthe singer sees a red bat.\nThe singer sees a red bat .\n"
    assert mmt("translate", trials["none"], stdin=lines).stdout == 3 * tokenised.stdout
    assert mmt("translate", trials["none"], "--raw", stdin=lines).stdout == 3 * raw.stdout


def test_features_in_another_order_or_from_other_weights_are_refused(
    trials, large_world, tmp_path, mmt
):
    source, stored = text_file(large_world, "test", "en"), feature_file(large_world, "test")
    backwards = write_lines(tmp_path / "backwards.en", source.read_text().splitlines()[::-1])
    rows = np.load(stored)
    for name, values in {"reversed": rows[::-1], "small": rows / 8, "other": -rows}.items():
        np.save(tmp_path / f"{name}.npy", values)

    def translate(text, features, *more):
        return mmt("translate", trials["gated"], "--input", text, "--features", features, *more)

    for text, features, told in [
        (backwards, stored, "another order"),
        (source, tmp_path / "reversed.npy", "another order"),
        (source, tmp_path / "small.npy", "times as large"),
        (source, tmp_path / "other.npy", "other weights"),
    ]:
        done = translate(text, features)
        assert done.returncode == 2 and told in done.stderr and not done.stdout
    assert translate(backwards, stored, "--any-features").returncode == 0
    assert translate(backwards, tmp_path / "reversed.npy").returncode == 0


def test_n_best_lists_and_gates(trials, large_world):
    model, features = api.load(trials["gated"], "cpu"), np.load(feature_file(large_world, "test"))
    (found,) = model.translate(["the gardener films a zebra ."], features[:1], n_best=4, gates=True)
    texts, scores = zip(*found.n_best, strict=True)
    assert len(texts) == 4 and texts[0] == found.text and list(scores) == sorted(scores)[::-1]
    words, gates = zip(*found.gates, strict=True)
    assert " ".join(words) == "the gardener films a zebra ." and all(0 < g < 1 for g in gates)
    with pytest.raises(InputError, match="no gate"):
        api.load(trials["none"], "cpu").translate(["the"], gates=True)


def test_wrong_input_is_refused_before_any_output(trials, large_world, tmp_path, mmt):
    source = write_lines(tmp_path / "in.txt", ["the singer .", "the painter ."])
    np.save(tmp_path / "narrow.npy", np.ones((2, 8)))
    (tmp_path / "latin.txt").write_bytes("ok\ngrün\n".encode("cp1252"))
    write_lines(tmp_path / "long.txt", ["word " * 100_000])
    cases = {
        "Give features of shape (64,)": ["gated", source],
        "has 2 lines, but": ["gated", source, "--features", feature_file(large_world, "test")],
        "shape (2, 64), not (2, 8)": ["gated", source, "--features", tmp_path / "narrow.npy"],
        "latin.txt, line 2: not UTF-8": ["none", tmp_path / "latin.txt"],
        "long.txt, line 1: past the limit": ["none", tmp_path / "long.txt"],
        "No such file": ["none", tmp_path / "absent.txt"],
    }
    for message, (fusion, *arguments) in cases.items():
        done = mmt("translate", trials[fusion], "--input", *arguments)
        assert done.returncode and message in done.stderr and not done.stdout
    assert "not a model folder" in mmt("translate", tmp_path).stderr


def test_a_newer_format_is_refused(trials, tmp_path, mmt):
    model = shutil.copytree(trials["none"] / "model", tmp_path / "model")
    stored = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(stored | {"format": 99}))
    assert "written by a newer mmt-grid" in mmt("translate", model).stderr


@pytest.mark.parametrize("fusion", ["none", "gated"])
def test_a_pipe_is_answered_line_by_line(trials, large_world, monkeypatch, fusion):
    """Each line is written only when the last has been answered, so waiting for more would hang."""
    features = feature_file(large_world, "test") if fusion == "gated" else None
    lines, answers = read_lines(text_file(large_world, "test", "en"))[:3], []
    (our_input, their_output), (their_input, our_output) = os.pipe(), os.pipe()

    def converse():
        with (
            os.fdopen(their_output, "wb", 0) as asking,
            os.fdopen(their_input, "rb", 0) as answered,
        ):
            for line in lines:
                asking.write(f"{line}\n".encode())
                if select.select([answered], [], [], 60)[0]:
                    answers.append(answered.readline().decode().strip())

    (talker := threading.Thread(target=converse)).start()
    too_few = pytest.raises(InputError, match="has 3 lines, but") if features else nullcontext()
    with os.fdopen(our_input) as stdin, os.fdopen(our_output, "w") as stdout, too_few:
        monkeypatch.setattr(sys, "stdin", stdin), monkeypatch.setattr(sys, "stdout", stdout)
        translate.translate(trials[fusion], features=features, device="cpu")
    talker.join()
    assert answers == read_lines(trials[fusion] / "hypotheses/test.txt")[:3]


def test_a_pipe_that_is_all_there_is_counted_first():
    reading, writing = os.pipe()
    os.write(writing, b"a\nb\n"), os.close(writing)
    with os.fdopen(reading, "rb") as pipe, pytest.raises(InputError, match="has 2 lines, but"):
        next(counted_blocks(pipe, "stdin", 3, None))


def test_an_unbroken_line_of_too_many_subwords_is_refused(trials, mmt):
    done = mmt("translate", trials["none"], stdin=b"the singer .\n" + b"xq" * 4000)
    assert done.returncode == 2 and "stdin, line 2: past the limit of 2,000 subwords" in done.stderr


def test_subwords_are_joined_or_for_an_older_model_warned_of(trials, large_world, tmp_path, mmt):
    source = text_file(large_world, "test", "en").read_bytes().replace(b"er ", b"e@@ r ")
    stored = (trials["none"] / "hypotheses/test.txt").read_text()
    done = mmt("translate", trials["none"], stdin=source)
    assert done.stdout == stored and done.stderr.count("@@ are joined") == 1
    model = shutil.copytree(trials["none"] / "model", tmp_path / "model")
    description = json.loads((model / "model.json").read_text())
    del description["joins_subwords"]
    (model / "model.json").write_text(json.dumps(description))
    done = mmt("translate", model, stdin=source)
    assert done.stdout != stored and "takes as text" in done.stderr


def test_files_of_another_model_or_kind_are_named(trials, tmp_path, mmt):
    for name, other, message in [
        ("weights.safetensors", "model/weights.safetensors", "weights.safetensors does not fit"),
        ("model.json", "config.json", "model.json is damaged. Its 'mask' is missing"),
        ("vocabulary.json", "result.json", "vocabulary.json is damaged"),
    ]:
        model = shutil.copytree(trials["none"] / "model", tmp_path / name)
        shutil.copy(trials["gated"] / other, model / name)
        done = mmt("translate", model, stdin=b"the singer .")
        assert done.returncode == 2 and message in done.stderr


def test_stored_trials_are_listed_shown_and_pruned_from_python(trials):
    out, gated = trials["gated"].parent.parent, trials["gated"].name
    assert [each["id"] for each in api.trials(out, {"fusion": "gated"})] == [gated]
    assert api.show(gated[:8], out)["config"]["fusion"] == "gated"
    assert str(trials["gated"]) in [each["path"] for each in api.prune(out, [gated])]
    assert trials["gated"].exists()
