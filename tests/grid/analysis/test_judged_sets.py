"""A verdict rests on sets that every side has and that chose nothing, and on several seeds."""

import json

import pytest

from grid.plan.plan import Plan
from grid.space import Space
from grid.space_files import read_space
from mmt.data.text import read_lines
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from tests.planted import cheaply, findings_of, plant, plant_all, report_on
from tests.toys import text_file, write_lines

GATED = {"products": {"fusion": "gated"}, "controls": ["text_only", "noise"]}


@pytest.fixture(autouse=True)
def few_sentences():
    with cheaply():
        yield


def sees(cell):
    return cell.settings.get("features") == "resnet"


def plan_of(world, out, **space):
    return Plan(Space(name="s", **GATED | space), {}, DataFolder(world), Store(out))


def rewrite_result(cell, **changes):
    cell.folder.write("result", cell.folder.result() | changes)


def test_test_sets_without_photos_are_left_out_and_named(world, tmp_path):
    plan = plan_of(world, tmp_path, seeds=list("123"))
    for cell in plan.cells:
        if sees(cell):
            plant(cell, 0, 1, second=0)
            rewrite_result(cell, without_features=["hard", "harder"])
        else:  # pooled with these, the rivals would seem far behind
            plant(cell, 0, second=0, hard=-5, harder=-5)
    folder = report_on(plan)

    (verdict,) = json.loads((folder / "verdicts.json").read_text())
    assert verdict["gain"] != "gains" and verdict["left_out"] == ["hard", "harder"]
    assert all(row["splits"] == ["test", "second"] for row in verdict["comparisons"])
    said = "hard and harder are left out, for lack of image features"
    assert said in verdict["sentence"]
    assert all(said in (folder / name).read_text() for name in ("report.html", "methods.txt"))
    header, *rows = (folder / "tables/scores.csv").read_text().splitlines()
    column = header.split(",").index("pooled BLEU")
    pooled = [float(row.split(",")[column][:4]) for row in rows]
    assert len(pooled) == 3 and max(pooled) - min(pooled) < 1


@pytest.mark.parametrize(
    ("keys", "choice"),
    [
        ({}, None),
        ({"weight_decay": ["0", "0.1"]}, "the settings"),
        ({"schedule": ["plateau"]}, "the learning rate"),
        ({"average_last": ["3"]}, "whether to average the last epochs"),
        ({"max_updates": ["1000000"]}, "when training stopped"),
    ],
)
def test_validation_leaves_the_pool_once_it_chooses_anything(world, tmp_path, keys, choice):
    keys = keys | {"seed": list("123"), "min_test_sentences": ["0"]}
    plan = Plan(read_space("audit-quick"), keys, DataFolder(world), Store(tmp_path))
    plant_all(plan, lambda cell: plant(cell, 0, validation_gain=sees(cell)))
    verdict = findings_of(plan).verdicts[0].to_json()
    if choice is None:
        assert (verdict["gain"], verdict["splits"]) == ("gains", ("val", "test"))
    else:
        assert verdict["gain"] != "gains" and verdict["splits"] == ("test",)
        assert f"validation is left out, since it chose {choice}" in verdict["sentence"]


def test_no_verdict_rests_on_validation_alone_where_that_chose_the_settings(world, tmp_path):
    products = {"fusion": "gated", "dropout": ["0.1", "0.2"]}
    plan = plan_of(world, tmp_path, seeds=list("12"), products=products)
    for cell in plan.cells:
        plant(cell, sees(cell))
        if sees(cell):
            scores = {"val": cell.folder.result()["scores"]["val"]}
            rewrite_result(cell, scores=scores, without_features=["test"])
    (finding,) = findings_of(plan).verdicts
    assert finding.verdict.gain == "incomplete" and "only validation" in finding.verdict.sentence


@pytest.mark.parametrize("effect", [2, 0, -2])
def test_one_seed_settles_nothing(world, tmp_path, effect):
    plan = plan_of(world, tmp_path, answer_regularization=True, bleu_margin=3)
    plant_all(plan, lambda cell: plant(cell, effect * sees(cell), 1))
    verdict = findings_of(plan).verdicts[0].to_json()
    assert verdict["gain"] == "inconclusive" and "one seed cannot tell" in verdict["sentence"]
    assert verdict["regularization"].startswith("noise: not settled by one seed")
    assert verdict["continue"].endswith("--set seed=1,2,3,4,5")


def test_a_gain_on_sentences_that_were_trained_on_is_none(own_world, tmp_path):
    for language in ("en", "de"):
        test, train = (text_file(own_world, split, language) for split in ("test", "train"))
        write_lines(test, read_lines(train)[:4] + read_lines(test)[4:])
    plan = plan_of(own_world, tmp_path, seeds=list("123"))
    for cell in plan.cells:
        plant(cell, 0)
        figures = cell.folder.figures()
        if sees(cell):  # it has those four by heart
            figures["test"].bleu[:4, :4] = figures["test"].bleu[:4, 4:8]
        cell.folder.write_figures(figures)
    (finding,) = findings_of(plan).verdicts
    assert all(abs(row.difference) < 0.7 for row in finding.verdict.rows.values())
    assert "of 100 sentences are left out, being also in training" in finding.verdict.sentence
    whole = finding.system.runs(plan.experiment.primary, ("test",)).scores.mean()
    assert whole - finding.verdict.rows["text-only"].a > 2
