"""Programs and our own models as audits: alone, on a contrastive set, and as cells of a space."""

import io
import json
import re
import shlex
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmt import api
from mmt.store.folders import TrialFolder
from mmt.trial.data_folder import DataFolder
from tests.auditing.conftest import COLOURS, seeing
from tests.sweeps import Sweep
from tests.toys import ROOT, feature_file, plug_in, toy_trial, write_lines

PAINTER = f"""
import sys
sys.path.append({str(ROOT)!r})
from tests.auditing.conftest import seeing

def translate(sentences, images):
    return list(map(seeing, sentences, images))
"""
SCORING = """
def nll(sentences, translations, images):
    return [1 + 5 * (seeing(*each[:2]) != each[2]) for each in zip(sentences, images, translations)]
"""
OURS = """
import numpy as np
from mmt import api
from mmt.translation.likelihood import likelihoods
from mmt.vision.banks import Bank

TOKENIZED, NEEDS_IMAGE = True, True
model, stored, rows = api.load({model!r}), np.load({features!r}), {rows!r}

def features(images):
    return stored[[rows.get(each.info["name"], 0) for each in images]]

def translate(sentences, images):
    return [each.text for each in model.translate(sentences, features(images), any_features=True)]

def nll(sentences, translations, images):
    bank = Bank.of(features(images))
    found = likelihoods(model.translator, sentences, translations, bank)
    return np.c_[found.nll, found.tokens]
"""


def program(folder, source, name="painter.py"):
    (folder / name).write_text(source)
    return folder / name


@pytest.fixture
def audit(tmp_path, mmt):
    def run(system, data, *more):
        done = mmt("audit", system, "--data", data, "--out", tmp_path / "out", "--json", *more)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) | {"told": done.stderr}

    return run


@pytest.fixture(scope="module")
def our_trial(large_world, tmp_path_factory):
    keys = {"fusion": "gated", "audit_shuffles": 2, "seed": 3, "width": 32, "dropout": 0}
    return toy_trial(large_world, tmp_path_factory.mktemp("out"), **keys)


@pytest.mark.parametrize("route", ["file", "folder"])
def test_our_model_gets_the_figures_of_its_own_trial(
    our_trial, large_world, tmp_path, audit, route
):
    trained = our_trial
    system, keys = trained["folder"], ["audit_seed=3", "audit_shuffles=2", "audit_splits=test"]
    if route == "file":
        names = DataFolder(large_world).splits("en-de")["test"].images
        (tmp_path / "photos").mkdir()
        for row, name in enumerate(names):
            Image.new("RGB", (2, 2), row).save(tmp_path / "photos" / name, "PNG")
        rows, stored = (
            {name: row for row, name in enumerate(names)},
            feature_file(large_world, "test"),
        )
        source = OURS.format(model=trained["model"], features=str(stored), rows=rows)
        system, keys = program(tmp_path, source), [*keys, f"audit_photos={tmp_path / 'photos'}"]
    found = audit(system, large_world, *(part for key in keys for part in ("--set", key)))
    ours, theirs = trained["scores"]["test"], found["scores"]["test"]
    shared = {"bleu", "chrf", "nll", "wrong_image_bleu", "wrong_image_nll", "changed_share"}
    assert {k: theirs[k] for k in shared} == pytest.approx({k: ours[k] for k in shared}, abs=1e-5)
    assert ours["bleu"] > 1 and ours["changed_share"] > 0
    a, b = (TrialFolder(Path(each["folder"])).figures()["test"] for each in (trained, found))
    np.testing.assert_array_equal(a.wrong_bleu, b.wrong_bleu)
    assert {each["against"] for each in found["comparisons"] if each["decides"]} == {
        "a blank image",
        "wrong images",
    }


@pytest.mark.slow
def test_our_model_reads_the_photos_of_another_corpus(painted, tmp_path, mmt, audit):
    from safetensors.torch import save_file
    from torchvision.models import resnet50

    save_file(resnet50().state_dict(), weights := tmp_path / "weights.safetensors")
    data = shutil.copytree(painted, tmp_path / "data")
    assert not mmt("features", "--data", data, "--weights", weights).returncode
    trial = toy_trial(data, tmp_path / "out", fusion="gated", feature_norm="l2")
    found = audit(trial["model"], painted, "--set", "audit_splits=val", "--set", "audit_shuffles=1")
    for figure in ("nll", "wrong_image_nll"):
        expected = pytest.approx(trial["scores"]["val"][figure], abs=1e-3)
        assert found["scores"]["val"][figure] == expected


def test_a_text_only_model_ignores_the_image_and_at_no_bleu_gets_no_verdict(
    world, painted, tmp_path, audit
):
    found = audit(toy_trial(world, tmp_path)["folder"], painted)
    assert found["dependence"]["says"] == "ignores the image" and found["gain"] == "incomplete"


def test_a_mask_hides_words_of_the_raw_sentence(painted, tmp_path, audit):
    echo = "def translate(sentences, images):\n    return [s.upper() for s in sentences]"
    found = audit(program(tmp_path, echo), painted, "--set", "mask=keep:2")
    written = TrialFolder(Path(found["folder"])).translations("test")[0]
    assert written == "the dog" + " <mask>" * 5
    assert found["gain"] == "incomplete" and found["dependence"] is None  # at 0 BLEU


def test_a_copy_of_a_photo_is_no_wrong_image(painted, tmp_path, audit):
    data = shutil.copytree(painted, tmp_path / "data")
    for row in (1, 2, 3):
        shutil.copy(data / "images/test0.png", data / f"images/test{row}.png")
    found = audit(program(tmp_path, PAINTER), data, "--set", "audit_splits=test")
    wrong_rows = TrialFolder(Path(found["folder"])).figures()["test"].wrong_rows
    assert (wrong_rows[:, :4] >= 4).all()


def test_another_photo_or_program_is_another_trial(painted, tmp_path, audit):
    data, file = shutil.copytree(painted, tmp_path / "data"), program(tmp_path, PAINTER)
    first = audit(file, painted)
    assert audit(shutil.copy(file, tmp_path / "moved.py"), data)["id"] == first["id"]
    Image.new("RGB", (9, 9), COLOURS["gelb"]).save(data / "images/test0.png")
    changed = audit(file, data)
    assert changed["scores"]["test"]["bleu"] < first["scores"]["test"]["bleu"]
    assert int(changed["told"].split(" calls to make")[0].split()[-1]) <= 1 + 3
    assert audit(program(tmp_path, PAINTER + SCORING), painted)["dependence"]["metric"] == "nll"


@pytest.mark.parametrize(
    "source, by", [(PAINTER, "translations"), (PAINTER + SCORING, "perplexity")]
)
def test_a_contrastive_set_is_judged_by_perplexity_or_by_outputs(
    commute, tmp_path, audit, source, by
):
    found = audit(program(tmp_path, source), commute / "en-de")
    assert (found["accuracy"], found["judged_by"]) == (100, by)
    blind = source.replace(
        "def translate", "see, seeing = seeing, lambda s, _: see(s, None)\ndef translate"
    )
    found = audit(program(tmp_path, blind), commute / "en-de")
    assert found["low"] == found["accuracy"] == found["high"] == 50


@pytest.fixture
def commute(tmp_path):
    root, colours = tmp_path / "commute", ["rot", "blau"]
    (root / "images").mkdir(parents=True)
    for colour in colours:
        Image.new("RGB", (8, 8), COLOURS[colour]).save(root / f"images/{colour}.png")
    write_lines(root / "en-de/img.order", [f"{each}.png" for each in colours] * 2)
    write_lines(root / "en-de/src.en", ["That dog there."] * 2 + ["That hat there."] * 2)
    for name, order in {"correct": colours, "incorrect": colours[::-1]}.items():
        lines = (f"Der {thing} da ist sehr {each}." for thing in ("Hund", "Hut") for each in order)
        write_lines(root / f"en-de/{name}.de", lines)
    return root


@pytest.mark.parametrize(
    "source, told",
    [
        ("x = 1", "defines no function translate"),
        ("def translate(s, i):\n    return s[1:]", "one item for each"),
        ("def translate(s, i):\n    return 1 / 0", "line 2, in translate: ZeroDivisionError"),
        ("def translate(s, i):\n    return [None] * len(s)", "8 were missing or refused"),
        (PAINTER + "def nll(s, t, i):\n    return [-3] * len(s)", "not below 0"),
    ],
)
def test_a_programs_mistake_is_named(painted, tmp_path, mmt, source, told):
    done = mmt("audit", program(tmp_path, source), "--data", painted, "--out", tmp_path)
    assert done.returncode == 2 and told in done.stderr


def test_the_command_that_it_prints_gives_the_report(painted, tmp_path, audit, mmt, mmt_grid):
    found = audit(file := program(tmp_path, PAINTER), painted, "--metric", "chrf")
    arguments, out = shlex.split(found["told"].splitlines()[-1])[1:], tmp_path / "out"
    for _ in ("with the program", "without it"):
        done = mmt_grid(*arguments)
        (verdict,) = json.loads((out / "spaces/audit-painter/verdicts.json").read_text())
        assert verdict["sentence"] == found["sentence"] and found["sentence"] in done.stdout
        page = (out / "spaces/audit-painter/report.html").read_text()
        assert "does not show whether" in page
        changed = json.loads(re.search('id="changed-sentences">(.*?)</script>', page)[1])
        (system,) = changed["systems"]
        row, _, _, with_wrong, other_row = system["runs"][0]["changes"][0]
        photos = (changed["photos"][system["photos"][str(each)]] for each in (row, other_row))
        right, wrong = (Image.open(io.BytesIO(b64decode(photo))) for photo in photos)
        places = system["sentences"][str(row)][0], system["runs"][0]["right"][row], with_wrong
        source, *outputs = (changed["texts"][place] for place in places)
        colours = [seeing(source, photo).split()[-1][:-1] for photo in (right, wrong)]
        assert colours[0] != colours[1] and all(map(str.__contains__, outputs, colours))
        file.unlink(missing_ok=True)
    assert "chrF" in found["sentence"] and "Warning" not in done.stderr
    (listed,) = api.trials(out)
    assert (listed["system"], listed["model"]) == ("painter.py", None)
    assert mmt("show", found["id"], "--out", out).returncode == 0 and not api.prune(out)


@pytest.mark.slow
def test_ray_runs_an_audit_beside_trained_systems(painted, commute, tmp_path):
    program(tmp_path, PAINTER + SCORING)
    named = {"Ours": {"a": {"audit": "painter.py"}, "b": {"audit": "none"}}}
    space = {"products": {"audit": ["none", "painter.py"]}, "seeds": [1, 2], "comparisons": named}
    sweep = Sweep(tmp_path, painted, contrastive=str(commute), **space)
    done = sweep.run()
    assert done.returncode == 0 and "painter.py: depends on the image" in done.stdout
    assert "painter.py against text-only, BLEU: +" in done.stdout
    rows = {row["name"]: row["contrastive_accuracy"] for row in sweep.rows()}
    assert rows == {"text-only seed=1": 50, "text-only seed=2": 50, "painter.py seed=1": 100}
    (run,) = [each for each in sweep.runs() if each.data.tags["system"] == "painter.py"]
    assert run.data.metrics["test_bleu"] > run.data.metrics["test_no_image_bleu"]
    assert "1 trained from scratch and 1 audited as supplied" in sweep.page()
    assert "We audited the program painter.py" in sweep.page()


def test_a_plug_in_keeps_an_option_named_audit(world, tmp_path):
    body = """
    class Checks(Options):
        audit: str = "never"

    class Mine(Fusion):
        options, reads, own_image = Checks, None, "never"
    """
    trial = toy_trial(world, tmp_path, fusion=plug_in(tmp_path, body), audit="always")
    assert trial["config"]["audit"] == "always" and api.load(trial["model"], trust_code=True)
