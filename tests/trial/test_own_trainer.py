import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import sacrebleu
import torch
import torchvision
from PIL import Image

from mmt import api
from mmt.errors import InputError
from mmt.store.folders import Store
from mmt.trial.contrastive_set import ContrastiveSet
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import contrastive_keys, resolve_trial, restore_trial, trial_of
from tests.planted_trainer import needs_its_image, write_script
from tests.toys import feature_file, text_file, write_lines

COPYING = """#!/bin/sh
for split in $(cat "$1/to_translate.txt"); do cp "$1/$split.$MMT_SRC" "$2/$split.txt"; done
"""
# It keeps what it was given where a test can look at it, and counts its calls.
KEEPING = COPYING + 'cp -RP "$1" given; env > environment; echo "$3" >> "$CALLS"\n'


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    (tmp_path / "my code").mkdir()
    return write_script(tmp_path / "my code" / "train.sh", KEEPING)


@pytest.fixture
def train(world, tmp_path, script):
    def run(data=world, **keys):
        return api.train(data, tmp_path / "out", "cpu", **{"trainer": script} | keys)

    return run


def calls():
    return len(lines(Path(os.environ["CALLS"])))


def lines(path):
    return path.read_text().splitlines()


def out_of(result):
    folder = Path(result["folder"])
    (stage,) = json.loads((folder / "config.json").read_text())["stages"]
    return folder.parents[1] / "stages" / stage / "out"


def features(result, split):
    return np.load(out_of(result) / "given" / "features" / f"{split}.npy")


def rows_in(real, given):
    return [np.flatnonzero((real == row).all(1)).item() for row in given]


def test_the_trainer_is_given_the_text_and_linked_features_but_no_test_references(train, world):
    given = out_of(result := train(audit_shuffles=2)) / "given"
    assert lines(given / "to_translate.txt") == ["val", "test", "test_wrong1", "test_wrong2"]
    assert lines(given / "to_score.txt") == ["val"]
    assert sorted(path.name for path in given.glob("*.de")) == ["train.de", "val.de"]
    assert lines(given / "train.de") == lines(text_file(world, "train", "de"))
    assert (given / "features/train.npy").readlink() == feature_file(world, "train")

    wrong_rows = rows_in(np.load(feature_file(world, "test")), features(result, "test_wrong1"))
    assert sorted(wrong_rows) == list(range(16)) and all(np.arange(16) != wrong_rows)
    stored = np.load(Path(result["folder"], "sentences.npz"))
    assert stored["test wrong_rows"][0].tolist() == wrong_rows


def test_its_controls_are_those_of_our_own_models(train, world):
    for control in ("shuffled", "noise", "matched_noise"):
        result = train(features=control, seed=3)
        ours = resolve_trial({"fusion": "gated", "features": control, "seed": 3})
        for split, bank in DataFolder(world).features(ours).banks().items():
            assert np.array_equal(features(result, split), bank.whole())
            assert not np.array_equal(features(result, split), np.load(feature_file(world, split)))
    text_only = out_of(train(fusion="none"))
    assert not (text_only / "given/features").exists()
    assert "MMT_IMAGES=none" in lines(text_only / "environment")


def test_masks_held_out_sentences_and_regions_reach_it(train, world):
    result = train(mask="keep:2", min_test_sentences=26, trainer_regions=True)
    given = out_of(result) / "given"
    assert all(set(line.split()[2:]) == {"<mask>"} for line in lines(given / "test.en"))
    assert len(lines(given / "train.en")) == 86 and not (given / "test_held_out.de").exists()
    assert features(result, "test_held_out").shape == (10, 7, 64)
    real = np.load(feature_file(world, "train", "patches")).reshape(96, -1)
    rows = rows_in(real, features(result, "train").reshape(86, -1))
    assert lines(given / "train.de") == [lines(text_file(world, "train", "de"))[r] for r in rows]
    assert result["scores"].keys() == {"val", "test", "held_out"}


def test_options_come_from_keys_alone(train, monkeypatch):
    monkeypatch.setenv("TRAINER_STRAY", "1")
    result = train(**{"trainer.lr": "1e-4", "trainer.prompt": "a $(b) 'c'"})
    environment = lines(out_of(result) / "environment")
    assert {"TRAINER_LR=1e-4", "TRAINER_PROMPT=a $(b) 'c'", "MMT_TGT=de"} <= set(environment)
    assert "TRAINER_STRAY=1" not in environment and "CUDA_VISIBLE_DEVICES=" in environment
    assert restore_trial(result["config"]).flat() == result["config"]
    assert train(**{"trainer.lr": "2e-4"})["id"] != train()["id"]


def with_photos(world, packed):
    (world / "images").mkdir()
    for number, name in enumerate(n for f in world.rglob("image_splits/*") for n in lines(f)):
        Image.new("RGB", (8 + number, 8)).save(world / "images" / name)
    if packed:
        with zipfile.ZipFile(world / "images.zip", "w") as archive:
            for photo in (world / "images").iterdir():
                archive.write(photo, photo.name)
        (world / "images").rename(world / "originals")
    return world / ("originals" if packed else "images")


@pytest.mark.parametrize("packed", [False, True])
def test_photos_and_their_controls(train, own_world, packed):
    originals = with_photos(own_world, packed)
    real = [(originals / f"test-{row}.jpg").read_bytes() for row in range(16)]

    def shown(control, split="test"):
        given = out_of(train(own_world, features=control)) / "given"
        return [given / "images" / name for name in lines(given / f"image_splits/{split}.txt")]

    assert [path.read_bytes() for path in shown("photos")] == real
    assert shown("photos")[0].is_symlink() != packed
    for others in (shown("shuffled:photos"), shown("photos", "test_wrong1")):
        rows = [real.index(path.read_bytes()) for path in others]
        assert sorted(rows) == list(range(16)) and all(np.arange(16) != rows)
    with pytest.raises(InputError, match="For photos, use noise"):
        shown("matched_noise:photos")
    noise = shown("noise:photos")
    assert len({path.read_bytes() for path in noise}) == 16
    assert {Image.open(path).size for path in noise} == {(256, 256)}


def test_a_test_set_without_images_is_left_to_text_only(train, own_world):
    for language in ("en", "de"):
        shutil.copy(text_file(own_world, "test", language), text_file(own_world, "test2", language))
    result = train(own_world)
    assert result["without_features"] == ["test2"] and "test2" not in result["scores"]
    assert "test2" in train(own_world, fusion="none")["scores"]


def test_scores_are_sacrebleus_and_nll_is_per_token(train, world, tmp_path):
    result = train(trainer=needs_its_image(tmp_path))
    written = lines(out_of(result) / "test.txt")
    references = [lines(text_file(world, "test", "de"))]
    bleu = sacrebleu.corpus_bleu(written, references, tokenize="none", force=True).score
    assert 5 < bleu == pytest.approx(result["scores"]["test"]["bleu"])
    nats, tokens = np.loadtxt(out_of(result) / "val.nll").sum(0)
    assert result["scores"]["val"]["nll"] == pytest.approx(nats / tokens)


def test_raw_text_and_subwords_are_brought_into_the_references_form(train, world, tmp_path):
    references = lines(text_file(world, "val", "de"))
    raw = [line.capitalize().replace(" .", ".") for line in references]
    cut = [line.replace("e", "e@@ ", 1) if line.startswith("der") else line for line in references]
    for number, written in enumerate([raw, cut]):
        path = write_lines(tmp_path / f"{number}.de", written)
        text = f"{COPYING}cp {path} val.txt"
        result = train(trainer=write_script(tmp_path / "t.sh", text), trainer_raw=True)
        assert result["scores"]["val"]["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("writes_nll", [True, False])
def test_a_contrastive_set_is_scored_in_the_run(train, large_world, tmp_path, writes_nll):
    keys = contrastive_keys(str(large_world / "contrastive"), None, None)
    keys["trainer"] = needs_its_image(tmp_path, writes_nll)
    contrastive = ContrastiveSet(keys["trainer_contrastive"], None, None)
    store = Store(tmp_path / "out")

    def accuracy(**more):
        result = train(large_world, **keys, **more)
        trial = trial_of(restore_trial(result["config"]), DataFolder(large_world))
        hits, warnings = trial.contrastive_hits(contrastive, store, store.trial(result["id"]))
        assert len(hits) == 200 and bool(warnings) != writes_nll
        return hits.mean()

    assert accuracy() > 0.8
    assert accuracy(fusion="none") == pytest.approx(0.5, abs=0.05)
    assert 0.35 < accuracy(features="shuffled") < 0.65


def test_a_contrastive_sets_photos_are_given_or_extracted(train, own_world, tmp_path):
    with_photos(own_world, packed=False)
    folder = own_world / "contrastive"
    write_lines(folder / "img.order", [f"{row}.png" for row in range(16)])
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for row in range(16):
            Image.new("RGB", (8, 8), (15 * row, 0, 0)).save(tmp_path / "photo.png")
            archive.write(tmp_path / "photo.png", f"{row}.png")
    weights = tmp_path / "resnet.pth"
    torch.save(torchvision.models.resnet50().state_dict(), weights)
    keys = contrastive_keys(str(folder), str(tmp_path / "photos.zip"), str(weights))

    given = out_of(train(own_world, features="photos", **keys)) / "given"
    names = lines(given / "image_splits/test_contrastive_incorrect.txt")
    reds = [Image.open(given / "images" / name).getpixel((0, 0))[0] for name in names]
    assert reds == list(range(0, 240, 15))

    with pytest.raises(InputError, match=r"features of shape \(64,\), which"):
        train(own_world, **keys)
    for split in ("train", "val", "test"):
        np.save(path := feature_file(own_world, split), np.tile(np.load(path), 32))
    extracted = features(train(own_world, **keys), "test_contrastive")
    assert extracted.shape == (16, 2048) and len(np.unique(extracted, axis=0)) == 16


def test_a_raw_corpus_and_its_boxes_are_given_as_they_are_meant(train, tmp_path):
    data = tmp_path / "raw"
    (data / "images").mkdir(parents=True)
    for split in ("train", "val", "test"):
        sentences = [f"The {split} dog, number {row}, isn't here." for row in range(4)]
        for language in ("en", "de"):
            write_lines(data / f"{split}.{language}", sentences)
        names = [f"{split}{row // 2}.png#xywh=0,0,{row + 1},5" for row in range(4)]
        write_lines(data / f"image_splits/{split}.txt", names)
        for number in range(2):
            Image.new("RGB", (9, 9), (len(split), number, 0)).save(
                data / f"images/{split}{number}.png"
            )
    result = train(data, features="photos")
    given = out_of(result) / "given"
    assert lines(given / "train.de") == lines(data / "train.de")
    names = lines(given / "image_splits/test.txt")
    assert [Image.open(given / "images" / name).width for name in names] == [1, 2, 3, 4]
    assert result["scores"]["test"]["bleu"] == pytest.approx(100)


FAILURES = {
    "echo out of cheese >&2; exit 3": r"(?s)exit status 3\. See its log.*out of cheese",
    "kill -9 $$": "was killed",
    "rm test_wrong1.txt": "test_wrong1.txt is missing",
    "echo more >> val.txt": "val.txt has 17 lines, but val has 16",
    "printf '\\377' > val.txt": "not UTF-8",
    "yes 'nan 4' | head -16 > val.nll": "val.nll, line 1: 'nan 4' is not",
    "yes -- '-2.5 4' | head -16 > val.nll": "not below 0",
}


@pytest.mark.parametrize("fault", FAILURES)
def test_a_failure_names_its_cause_and_the_log(train, script, tmp_path, fault):
    write_script(script, COPYING + fault)
    with pytest.raises(InputError, match=FAILURES[fault]) as raised:
        train()
    (log,) = tmp_path.glob("out/stages/*/trainer.log")
    assert str(log) in str(raised.value)
    assert not list(tmp_path.glob("out/trials/*/result.json"))


def test_a_trainer_that_cannot_start_is_explained(train, script):
    for text, cause in {"true": "Begin it with", "#!/bin/sh\r\ntrue": "Windows line ends"}.items():
        with pytest.raises(InputError, match=cause):
            train(trainer=write_script(script, text))
    with pytest.raises(InputError, match="for our own models"):
        train(fusion="gated")
    with pytest.raises(InputError, match="is no file"):
        train(trainer="python train.py")
    script.chmod(0o644)
    with pytest.raises(InputError, match="chmod"):
        train()


def test_after_a_crash_it_finds_its_out_folder_again(train, script):
    write_script(script, KEEPING + "[ -e checkpoint ] || { touch checkpoint; exit 1; }")
    with pytest.raises(InputError):
        train()
    assert train()["status"] == "done" and calls() == 2


def test_it_is_reused_wherever_it_lies_until_its_script_changes(train, script, tmp_path):
    first = train()
    Path(first["folder"], "result.json").unlink()
    moved = shutil.copytree(script.parent, tmp_path / "moved") / script.name
    assert train(trainer=moved)["scores"] == first["scores"] and calls() == 1
    write_script(script, KEEPING + "# another")
    assert train()["id"] != first["id"] and calls() == 2


@pytest.mark.parametrize("edited", ["my code/main.py", "my code/layers.py", "fork/fork/model.py"])
def test_an_edit_to_the_code_behind_the_script_is_noticed(train, script, tmp_path, edited):
    write_script(script, KEEPING + '# python "$HERE/main.py"\ndate +%N >> "${0%/*}"/runs.log')
    (tmp_path / "my code/main.py").write_text("from layers import Gate")
    (tmp_path / "fork/fork").mkdir(parents=True)
    for name in (
        "my code/layers.py",
        "my code/unrelated.py",
        "fork/setup.py",
        "fork/fork/model.py",
    ):
        (tmp_path / name).write_text("")
    keys = {"trainer.repo": str(tmp_path / "fork")}
    train(**keys)
    train(**keys, seed=2)  # which writes to runs.log again
    (tmp_path / "my code/unrelated.py").write_text("x = 1")
    train(**keys)
    assert calls() == 2

    (tmp_path / edited).write_text("from layers import Other")
    with pytest.raises(InputError, match=f"files have changed:\n  {tmp_path / edited}\nRun"):
        train(**keys)
    train(**keys, if_changed="rerun")
    assert calls() == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_us_stops_even_a_child_that_resists(world, script, tmp_path, stop):
    child = "import os, signal, time; os.setsid(); signal.signal(15, signal.SIG_IGN); "
    child += "print(os.getpid(), os.getppid(), flush=True); time.sleep(300)"
    write_script(script, f'#!/bin/sh\n{sys.executable} -c "{child}" > "$CALLS" &\nwait')
    command = [sys.executable, "-m", "mmt", "train", "--data", world, "--out", tmp_path / "out"]
    ours = subprocess.Popen(
        [*command, "--set", f"trainer={script}"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not ((tmp_path / "calls").exists() and calls()):
        assert ours.poll() is None
        time.sleep(0.1)
    theirs = [psutil.Process(int(pid)) for pid in (tmp_path / "calls").read_text().split()]
    ours.send_signal(stop)
    ours.wait()
    for _ in range(1000):
        if not (theirs := [process for process in theirs if is_alive(process)]):
            break
        time.sleep(0.1)
    assert not theirs and not list(tmp_path.glob("out/trials/*/failure.json"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_check_tries_it_on_a_few_sentences(mmt, world, script, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    counting = 'echo $MMT_CHECK $MMT_IMAGES $(wc -l < "$1/train.de") >> "$CALLS"'
    write_script(script, COPYING + counting)
    checked = mmt("check", "--data", world, "--set", f"trainer={script}", "--set", "trainer.lr=1")
    assert "translated val, test, test_wrong1" in checked.stdout and "No faults" in checked.stdout
    assert lines(tmp_path / "calls") == ["1 features 32", "1 none 32"]

    write_script(script, COPYING + "rm val.txt")
    checked = mmt("check", "--data", world, "--set", f"trainer={script}")
    assert checked.returncode == 2 and "val.txt is missing" in checked.stdout


def test_written_jobs_give_what_the_trials_do(mmt, train, world, tmp_path):
    trainer, jobs = needs_its_image(tmp_path), tmp_path / "my jobs"
    arguments = ["--data", world, "--to", jobs, "--seeds", 2, "--set", "trainer.slips=0.1"]
    printed = mmt("controls", *arguments).stdout
    for job in jobs.glob("*/seed-*/job.sh"):
        subprocess.run([job, trainer], check=True)
    systems = {"right": {}, "text-only": {"fusion": "none"}}
    systems |= {control: {"features": control} for control in ("noise", "shuffled")}
    for system, keys in systems.items():
        result = train(trainer=trainer, seed=2, **keys, **{"trainer.slips": "0.1"})
        assert lines(jobs / system / "seed-2/out/test.txt") == lines(out_of(result) / "test.txt")
    assert "not an empty folder" in mmt("controls", *arguments).stderr

    listing = "printf '%s\\n'" + printed.removeprefix("mmt audit")
    words = subprocess.run(listing, shell=True, capture_output=True, text=True).stdout.splitlines()
    files = [Path(word) for word in words if not word.startswith("--")]
    assert len(files) == 3 + 5 * 2 and all(len(lines(file)) == 16 for file in files)


def test_written_jobs_lack_the_test_sentences_that_training_has(mmt, own_world, tmp_path):
    sources = lines(text_file(own_world, "test", "en"))
    sources[3] = lines(text_file(own_world, "train", "en"))[0]
    write_lines(text_file(own_world, "test", "en"), sources)
    jobs = tmp_path / "jobs"
    assert "lacks 1 sentence" in mmt("controls", "--data", own_world, "--to", jobs).stderr

    kept = [row for row in range(16) if row != 3]
    data = jobs / "right/seed-1/data"
    for path in (data / "test.en", data / "test_wrong1.en", jobs / "text-only/seed-2/data/test.en"):
        assert lines(path) == [sources[row] for row in kept]
    references = lines(text_file(own_world, "test", "de"))
    assert lines(jobs / "references/test.de") == [references[row] for row in kept]
    real = np.load(feature_file(own_world, "test"))
    assert rows_in(real, np.load(data / "features/test.npy")) == kept
    assert all(np.array(kept) != rows_in(real, np.load(data / "features/test_wrong1.npy")))
