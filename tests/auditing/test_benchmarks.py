"""Test sets that have no training set, laid out as they are published."""

import json
import re
import shlex

import pytest
from PIL import Image

from tests.auditing.conftest import COLOURS, THINGS
from tests.auditing.test_trial import PAINTER, program
from tests.toys import ROOT, write_lines

ROWS = [(thing, colour) for thing in THINGS for colour in ("rot", "blau")]
SOURCES = [f"The {thing} is like that." for thing, _ in ROWS]
TARGETS = [f"Der {THINGS[thing]} da ist sehr {colour}." for thing, colour in ROWS]
NAMES = [f"{row:012}.png" for row in range(1, 9)]


def plain(root):
    write_lines(root / "test.en", SOURCES)
    write_lines(root / "test.de", TARGETS)
    write_lines(root / "image_splits/test.txt", NAMES)


def table_with_cocos_numbers(root):
    rows = enumerate(zip(SOURCES, TARGETS, strict=True), 1)
    lines = (json.dumps({"image_id": n, "en": en, "de": de}) for n, (en, de) in rows)
    write_lines(root / "test.jsonl", lines)


def with_a_region(root):
    plain(root)
    (root / "test.de").rename(root / "test.de-CH")


def as_dejavu(root):
    """With the corpus.yaml of the docs. Only the files' names tell that the pair is not en-de."""
    (manifest,) = re.findall(r"```yaml\n(splits.*?)```", (ROOT / "docs/audit.md").read_text(), re.S)
    (root / "corpus.yaml").write_text(manifest.replace("ja", "lb"))
    write_lines(root / "captions/en/template1.en", SOURCES)
    write_lines(root / "captions/lb/template1-1.lb", TARGETS)
    write_lines(root / "index.txt", NAMES)


def benchmark(root, write):
    (root / "images").mkdir(parents=True)
    for name, (_, colour) in zip(NAMES, ROWS, strict=True):
        Image.new("RGB", (8, 8), COLOURS[colour]).save(root / "images" / name)
    write(root)
    return root


@pytest.mark.parametrize(
    "write, pair",
    [
        (plain, "en-de"),
        (table_with_cocos_numbers, "en-de"),
        (with_a_region, "en-de_ch"),
        (as_dejavu, "en-lb"),
    ],
)
def test_one_run_gives_bleu_accuracy_and_a_report(tmp_path, mmt, mmt_grid, write, pair):
    data, out = benchmark(tmp_path / "data", write), tmp_path / "out"
    assert "No faults" in mmt("check", "--data", data).stdout
    done = mmt("audit", program(tmp_path, PAINTER), "--data", data, "--out", out, "--json")
    found = json.loads(done.stdout)
    assert found["config"]["pair"] == pair and found["gain"] == "better_with_image"
    assert [found["scores"]["test"]["bleu"], found["accuracy"]] == pytest.approx([100, 100])

    reported = mmt_grid(*shlex.split(done.stderr.splitlines()[-1])[1:])
    assert (
        "contrastive accuracy" in reported.stdout
        and "does better with the right image" in reported.stdout
    )
    assert "does better with the right image" in next(out.glob("spaces/*/report.html")).read_text()
    refused = mmt("train", "--data", data, "--out", out, "--set", f"pair={pair}")
    assert refused.returncode == 2 and "audited, and not trained on" in refused.stderr


def test_a_limit_keeps_pairs_together_and_its_answers_are_reused(tmp_path, mmt):
    audit = ["audit", program(tmp_path, PAINTER), "--data", benchmark(tmp_path / "data", plain)]

    def run(*more):
        return json.loads(mmt(*audit, "--json", *more).stdout)

    whole, few = run("--dry-run")["calls"], run("--dry-run", "--limit", "3")["calls"]
    found = run("--limit", "3")
    assert found["sentences"] == 4 and "first 4 of 8" in found["warnings"][-1]
    assert run("--dry-run")["calls"] == whole - few > 0
    assert run()["id"] != found["id"]
