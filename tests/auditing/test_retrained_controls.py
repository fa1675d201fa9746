"""`mmt audit` on the outputs of a model and of its retrained controls."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from mmt import api
from mmt.data.text import read_lines
from tests.toys import write_lines

SENTENCES, WORDS, SEEDS = 300, 12, 5
# The share of words that each system gets wrong.
REGULARISED = {"right": 0.2, "text-only": 0.3, "noise": 0.2, "shuffled": 0.2}
SEEING = {"right": 0.2, "wrong": 0.35, "text-only": 0.3, "noise": 0.3, "shuffled": 0.3}


@pytest.fixture
def outputs(tmp_path):
    """Writes the files of planted systems, and returns the arguments that name them."""
    random = np.random.default_rng(0)
    references = random.integers(500, size=(SENTENCES, WORDS))

    def write(name, words):
        return write_lines(tmp_path / name, (" ".join(f"w{n}" for n in row) for row in words))

    def arguments(error_rates, seeds=SEEDS):
        words = ["--ref", write("test.de", references), "--out", tmp_path / "out"]
        for role, rate in error_rates.items():
            words.append(f"--{role}")
            for seed in range(seeds):
                is_wrong = random.random(references.shape) < rate
                words.append(write(f"{role}{seed}.de", np.where(is_wrong, 999, references)))
        return words

    return arguments


def audited(mmt, *arguments):
    done = mmt("audit", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_lead_that_the_controls_share_is_no_gain(outputs, mmt):
    found = audited(mmt, *outputs(REGULARISED), "--margin", 3)
    assert found["gain"] == "no_gain" and found["dependence"] is None
    assert "Its lead over plain text-only" in found["sentence"] and "noise" in found["matched_by"]


def test_without_controls_a_lead_is_not_called_a_gain(outputs, mmt):
    roles = {role: SEEING[role] for role in ("right", "wrong", "text-only")}
    found = audited(mmt, *outputs(roles))
    assert found["gain"] == "better_with_image" and "gains from it" not in found["sentence"]


def test_a_lead_over_every_control_is_a_gain_in_the_grids_report(outputs, tmp_path, mmt, mmt_grid):
    arguments = outputs(SEEING)
    found = audited(mmt, *arguments)
    assert found["gain"] == "gains" and found["dependence"]["says"] == "depends on the image"

    def mean_bleu(role):
        wanted = [read_lines(tmp_path / "test.de")]
        runs = (read_lines(path) for path in tmp_path.glob(f"{role}?.de"))
        return np.mean([sacrebleu.corpus_bleu(run, wanted, tokenize="none").score for run in runs])

    deciding = {row["against"]: row for row in found["comparisons"] if row["decides"]}
    for rival in ("text-only", "noise", "shuffled"):
        assert deciding[rival]["difference"] == pytest.approx(mean_bleu("right") - mean_bleu(rival))
        assert deciding[rival]["runs"] == [SEEDS, SEEDS]

    # The results folder alone gives the same verdict again.
    folder = Path(found["report"]).parent
    assert shlex.join(map(str, arguments[:2])) in (folder / "report.html").read_text()
    for path in tmp_path.glob("*.de"):
        path.unlink()
    again = mmt_grid("--space", folder.name, "--out", tmp_path / "out", "--report-only")
    assert again.returncode == 0 and found["sentence"] in again.stdout
    names = [trial["system"] for trial in api.trials(tmp_path / "out")]
    assert len(names) == 4 * SEEDS and len(set(names)) == 4
    assert mmt("show", found["trials"][0], "--out", tmp_path / "out").returncode == 0
    assert not api.prune(tmp_path / "out")


@pytest.mark.parametrize(
    "roles, seeds, gain, told",
    [
        (["right", "noise"], 2, "incomplete", "--text-only"),
        (["right", "text-only", "noise", "shuffled"], 1, "inconclusive", "add their files"),
    ],
)
def test_what_is_lacking_is_named_in_the_commands_own_terms(outputs, mmt, roles, seeds, gain, told):
    found = audited(mmt, *outputs({role: SEEING[role] for role in roles}, seeds))
    assert found["gain"] == gain and not found["continue"]
    assert told in Path(found["report"]).read_text()


def test_sentences_scores_are_judged_against_controls_too(tmp_path, mmt):
    random = np.random.default_rng(0)
    ease = random.normal(0, 1, SENTENCES)

    def gain_with(control_level):
        arguments = ["--scores", "--margin", 0.1]
        for role, level in {"right": 0.5, "text-only": 0, "shuffled": control_level}.items():
            arguments.append(f"--{role}")
            for seed in range(SEEDS):
                scores = ease + level + random.normal(0, 0.1, SENTENCES)
                arguments.append(write_lines(tmp_path / f"{role}{seed}", scores))
        return audited(mmt, *arguments)["gain"]

    assert [gain_with(0), gain_with(0.5)] == ["gains", "no_gain"]
