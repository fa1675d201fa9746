"""Further metrics and a contrastive set, from stored trials."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmt.data.text import read_lines
from mmt.data.tokenizing import detokenize
from mmt.scoring.contrastive import accuracy_interval
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.metrics import METRICS
from mmt.scoring.sentence_metrics import sentence_counts
from tests.sweeps import Sweep
from tests.toys import plug_in, text_file, toy_trial, write_lines

LENGTH = """
from mmt.scoring.sentence_metrics import SentenceMetric
class Excess(SentenceMetric):
    higher_is_better, margin = False, 50
    def scores(self, sources, hypotheses, references):
        open(__file__ + ".calls", "a").write(".")
        return [len(a) - len(b) for a, b in zip(hypotheses, references)]
"""


def has_wordnet():
    import nltk

    try:
        nltk.corpus.wordnet.ensure_loaded()
    except LookupError:
        return False
    return True


@pytest.mark.parametrize("name", ["bleu", "sacrebleu", "chrf", "ter", "meteor"])
def test_summed_sentence_counts_give_the_librarys_corpus_score(real_data, name):
    if name == "meteor" and not has_wordnet():
        pytest.skip("needs WordNet")
    references = read_lines(real_data / "multi30k/data/task1/tok/val.lc.norm.tok.de")[:200]
    outputs = read_lines(real_data / "system-outputs/decinit.val.de.right-image")[:200]
    metric = find_metric(name)
    for hypotheses in (outputs, ["", "ein", *outputs[2:]], outputs[::-1][:3], ["x"]):
        wanted = references[: len(hypotheses)]
        counts = sentence_counts(metric, "en-de", wanted, hypotheses, wanted)
        expected = METRICS[name](hypotheses, wanted, "de").value
        assert metric.kind.of(counts.sum(0)) == pytest.approx(expected)


@pytest.fixture(scope="module")
def trained(large_world, tmp_path_factory):
    """A finished space, with models that have learned a little."""
    folder = tmp_path_factory.mktemp("metrics")
    recipe = {"width": 32, "max_epochs": 3, "dropout": 0, "beam": 1, "warmup_updates": 40}
    space = {"products": {"fusion": "gated"} | recipe, "controls": ["text_only", "noise"]}
    for settings in ({"fusion": "gated"}, {"fusion": "gated", "features": "noise"}, {}):
        toy_trial(large_world, folder / "öut put", **settings, **recipe)
    return lambda **more: Sweep(folder, large_world, **space | more)


def test_a_metric_is_added_without_training_and_is_computed_once(trained, mmt_grid, mmt):
    sweep = trained(metric="mine.py", metrics=["ter", "sacrebleu"])
    plug_in(sweep.folder, LENGTH)
    done = mmt_grid(*sweep.arguments, "--metrics", "chrf")
    assert "0 to run" in done.stderr and all(
        f"test {m}" in done.stdout for m in ("TER", "chrF", "Excess")
    )
    row, references = sweep.rows()[0], text_file(sweep.data, "test", "de")
    hypotheses = sweep.out / "trials" / row["id"] / "hypotheses/test.txt"
    (scored,) = json.loads(mmt("score", "--ref", references, hypotheses, "--json").stdout)
    assert [row[f"test_{m}"] for m in ("ter", "sacrebleu")] == pytest.approx(
        [scored["ter"], scored["sacrebleu"]]
    )
    assert row["test_excess"] == pytest.approx(
        (len(hypotheses.read_text()) - len(references.read_text())) / 200
    )
    (verdict,) = json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())
    assert (verdict["metric"], verdict["margin"]) == ("excess", 50)
    assert {each["metric"] for each in verdict["other_comparisons"]} == {
        "bleu",
        "nll",
        "ter",
        "sacrebleu",
        "chrf",
    }

    calls = (sweep.folder / "mine.py.calls").read_text()
    for path in sweep.out.glob("metrics/*"):
        cut = path.read_bytes()[:40] if path.stat().st_size > 2000 else None
        path.write_bytes(cut or path.read_bytes())
    assert mmt_grid(*sweep.arguments, "--metrics", "chrf").stdout == done.stdout
    assert (sweep.folder / "mine.py.calls").read_text() == calls + "."  # the trial on two sentences


def test_a_faulty_metric_stops_the_sweep_before_it_starts(world, tmp_path, mmt_grid):
    sweep = Sweep(tmp_path, world, metrics=["mine.py"])
    plug_in(tmp_path, LENGTH.replace("return [", "return [0.5] + ["))
    done = mmt_grid(*sweep.arguments)
    assert done.returncode == 2 and "Excess.scores must return 2 finite numbers" in done.stderr


def test_comet_starts_once_for_a_space_and_decides_its_verdict(trained, mmt_grid, comet):
    sweep = trained(metric="comet")
    done = mmt_grid(*sweep.arguments)
    (verdict,) = json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())
    assert verdict["margin"] == 0.5 and "COMET" in verdict["sentence"]
    assert len(comet.calls()) == 2  # two sentences as a test, then all the trials together
    row = sweep.rows()[0]
    lines = read_lines(sweep.out / "trials" / row["id"] / "hypotheses/test.txt")
    assert row["test_comet"] == pytest.approx(np.mean([len(detokenize(x, "de")) for x in lines]))
    comet.path.unlink()
    assert mmt_grid(*sweep.arguments, "--report-only").stdout == done.stdout


def test_a_metric_that_skips_the_validation_set_still_gives_a_verdict(trained, mmt_grid):
    sweep = trained(metric="ambiguous:words.txt")
    references = read_lines(text_file(sweep.data, "test", "de"))
    known = set(read_lines(text_file(sweep.data, "val", "de")))
    chosen = [line for line in dict.fromkeys(references) if line not in known]
    write_lines(sweep.folder / "words.txt", (f"w | {x.split()[1]} | s | {x} | i" for x in chosen))
    assert mmt_grid(*sweep.arguments).returncode == 0
    row = sweep.rows()[0]
    lines = read_lines(sweep.out / "trials" / row["id"] / "hypotheses/test.txt")
    pairs = zip(lines, references, strict=True)
    hits = [wanted.split()[1] in line.split() for line, wanted in pairs if wanted in chosen]
    assert row["test_ambiguous"] == pytest.approx(100 * np.mean(hits))
    (verdict,) = json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())
    assert verdict["metric"] == "ambiguous" and verdict["comparisons"]


def test_a_contrastive_set_is_scored_for_every_trial(trained, large_world, mmt_grid, mmt):
    contrasts = large_world / "contrastive"
    sweep = trained(contrastive=str(contrasts))
    assert "contrastive accuracy" in mmt_grid(*sweep.arguments).stdout
    seeing, *blind = sweep.rows()
    model, features = sweep.out / "trials" / seeing["id"], contrasts / "pooled.npy"
    alone = json.loads(mmt("contrast", model, "--data", contrasts, "--features", features).stdout)
    assert seeing["contrastive_accuracy"] == pytest.approx(alone["accuracy"]) and alone["low"] > 50
    assert [row["contrastive_accuracy"] for row in blind] == [50, 50]

    done = mmt_grid(*trained(contrastive={"data": str(contrasts), "images": "absent"}).arguments)
    assert done.returncode == 2 and "needs its photos" in done.stderr


def test_a_flag_chooses_the_metric_with_or_without_the_data(trained, large_world, mmt_grid):
    def verdict():
        (found,) = json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())
        return found

    sweep = trained()
    done = mmt_grid(*sweep.arguments, "--metric", f"contrastive:{large_world / 'contrastive'}")
    assert done.returncode == 0 and "0 to run" in done.stderr
    against_text_only = verdict()["comparisons"][0]
    assert against_text_only["metric"] == "contrastive_accuracy"
    assert against_text_only["a"] == pytest.approx(sweep.rows()[0]["contrastive_accuracy"])
    assert against_text_only["b"] == 50

    for metric, column in {"chrf": "chrf", "contrastive": "contrastive_accuracy"}.items():
        mmt_grid("--space", "toy", "--out", sweep.out, "--report-only", "--metric", metric)
        assert verdict()["metric"] == column and verdict()["comparisons"]


def test_the_two_rows_of_a_pair_count_as_one():
    hits = np.repeat(np.arange(100) % 2, 2).astype(float)[None]
    accuracy, low, _ = accuracy_interval(hits, [str(row // 2) for row in range(200)])
    assert accuracy - low == pytest.approx(1.98 * 50 / 100**0.5, rel=0.05)


def test_further_references_count_in_every_metric_and_in_that_splits_signature(
    own_world, tmp_path, mmt_grid
):
    first = toy_trial(own_world, tmp_path / "first")
    shutil.copy(Path(first["folder"], "hypotheses/test.txt"), own_world / "second.de")
    (own_world / "corpus.yaml").write_text("references: {test: second.de}")
    sweep = Sweep(tmp_path, own_world, metrics=["ter"])
    (folder,) = sweep.train_here()
    mmt_grid(*sweep.arguments)
    assert sweep.rows()[0]["test_ter"] == 0 < sweep.rows()[0]["val_ter"]
    assert re.match("val: nrefs:1.*; test: nrefs:2", folder.result()["signatures"]["bleu"])
