"""Verdicts on planted trials, where the truth is known."""

import json
import re
import shutil

import numpy as np
import pytest

from grid.plan.plan import Plan
from grid.space import Space
from grid.space_files import read_space
from mmt.scoring.verdict import TOGETHER
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from tests.planted import COLLAPSED, diverge, findings_of, plant
from tests.toys import ROOT

CONTROLS = ["text_only", "noise", "shuffled"]
FIXED = {"seeds": list("12345"), "products": {"fusion": "gated"}, "controls": CONTROLS}
SWEPT = {"products": {"fusion": "gated", "dropout": ["0.1", "0.3"]}}


def arm_of(cell):
    return cell.settings.get("features", "text")


@pytest.fixture
def judged(world, tmp_path):
    """`truth` gives a cell's gain, or the arguments of `plant`, or "diverged", or None."""

    def judge(truth, **space):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        plan = Plan(
            Space(name="s", **FIXED | space), {}, DataFolder(world), Store(tmp_path / "out")
        )
        for cell in plan.cells:
            given = truth.get(arm_of(cell), 0) if isinstance(truth, dict) else truth(cell)
            if given == "diverged":
                diverge(cell)
            elif given is not None:
                given = given if isinstance(given, dict) else {"gain": given}
                plant(cell, **{"wrong_cost": arm_of(cell) == "resnet"} | given)
        (found,) = findings_of(plan).verdicts
        return json.loads(json.dumps(found.to_json()))

    return judge


def test_a_real_gain(judged):
    found = judged({"resnet": 0.25})
    assert found["sentence"].startswith("depends on the image; gains from it: +")
    assert (found["gain"], found["system"]) == ("gains", "gated resnet")
    blind = judged({"resnet": {"gain": 0.25, "wrong_cost": 0}})
    assert blind["dependence"] == "ignores the image" and "only in training" in blind["sentence"]


def test_two_bleu_behind_with_a_better_nll_loses(judged):
    found = judged({"resnet": {"gain": -0.5, "nll_gain": 1}})
    assert found["gain"] == "loses" and "gains from it" not in found["sentence"]
    assert "In NLL it is better than every rival" in found["sentence"]


def test_without_a_finished_baseline_or_control_it_is_incomplete(judged):
    def still_running(cell):
        waits = (arm_of(cell), cell.settings["dropout"]) == ("text", 0.1)
        return None if waits else int(arm_of(cell) == "resnet")

    cases = {
        "text-only has no finished seed": judged({"resnet": 1, "text": None}),
        "no text-only baseline": judged({"resnet": 1}, controls=["noise"]),
        "no control": judged({"resnet": 1}, controls=["text_only"]),
        "shuffled has no finished seed (5 of 5 diverged)": judged(
            {"resnet": 1, "shuffled": "diverged"}
        ),
        "text-only has no finished seed at 1 of its 2 settings": judged(still_running, **SWEPT),
        "the model has no finished seed": judged({"resnet": None}),
    }
    for cause, found in cases.items():
        assert found["gain"] == "incomplete" and cause in found["sentence"]


def test_controls_that_equal_the_image_at_another_dropout_match_it(judged):
    def truth(cell):
        best = {"resnet": 0.3, "text": None}.get(arm_of(cell), 0.1)
        return 0.5 * (cell.settings["dropout"] == best)

    found = judged(truth, **SWEPT)
    assert found["gain"] == "no_gain" and found["matched_by"] == ["noise", "shuffled"]
    assert "is matched by noise and shuffled" in found["sentence"]


def test_a_lead_that_tuning_matches_is_the_finding_of_wu_et_al(judged):
    def truth(cell):
        return 0.5 * (
            arm_of(cell) == "resnet" or (arm_of(cell), cell.settings["dropout"]) == ("text", 0.1)
        )

    found = judged(truth, **SWEPT)
    assert found["gain"] == "no_gain" and "is matched by tuning" in found["sentence"]


def test_no_gain_is_claimed_in_a_metric_that_text_only_was_not_chosen_on(judged):
    def truth(cell):
        if arm_of(cell) == "text" and cell.settings["dropout"] == 0.1:
            return {"gain": -0.5, "nll_gain": 2}
        return {"gain": 0, "nll_gain": arm_of(cell) == "resnet"}

    on_bleu, on_nll = judged(truth, **SWEPT), judged(truth, **SWEPT, metric="nll")
    assert on_bleu["gain"] == "no_gain" and "at the settings chosen on BLEU" in on_bleu["sentence"]
    assert on_nll["gain"] == "loses" and "loses to tuned text-only" in on_nll["sentence"]


def test_a_beaten_text_only_is_never_denied(judged):
    found = judged({"text": {"gain": -0.5, "nll_gain": 1}, "resnet": {"gain": 0, "nll_gain": 1}})
    assert found["comparisons"][0]["verdict"] == "better"
    assert "Its lead over plain text-only" in found["sentence"]
    assert not re.search("over text-only it is at most", found["sentence"])


def test_equal_to_everything_and_far_behind_get_different_words(judged):
    equal, behind = judged({}), judged({"resnet": -2.75})
    bound = min(row["high"] for row in equal["comparisons"])
    stated = float(re.search(r"at most (\S+) BLEU", equal["sentence"])[1])
    assert equal["gain"] == "no_gain" and stated == round(bound, 2)
    assert behind["gain"] == "loses" and re.search(
        r"loses to text-only: -1[01]\.", behind["sentence"]
    )


def test_diverged_and_missing_seeds_show(judged):
    def truth(cell):
        seed = cell.seed
        return {"resnet": "diverged" if seed > 2 else 1, "noise": None if seed > 4 else 0}.get(
            arm_of(cell), 0
        )

    sentence = judged(truth)["sentence"]
    assert "3 of 5 seeds of the model diverged" in sentence
    assert "1 of 5 seeds of noise are missing" in sentence


def test_a_control_that_never_learned_is_not_beaten(judged):
    truth = {"resnet": 1, "matched_noise": 1, "noise": COLLAPSED}
    found = judged(truth, controls=["text_only", "noise", "matched_noise"])
    assert found["gain"] == "no_gain" and "noise never learned" in found["sentence"]
    assert [row["against"] for row in found["comparisons"]] == [
        "text-only",
        "matched_noise",
        TOGETHER,
    ]
    alone = judged(truth, controls=["text_only", "noise"])
    assert alone["gain"] == "incomplete" and "no control has learned" in alone["sentence"]


def test_a_model_that_never_learned_is_not_said_to_ignore_the_image(judged):
    found = judged({"resnet": {"gain": COLLAPSED, "wrong_cost": 0}})
    assert found["sentence"].startswith("never learned to translate; loses to text-only")


def test_two_seeds_that_settle_nothing_give_no_range(judged):
    def truth(cell):
        return (arm_of(cell) == "resnet") * (0.02 + 0.2 * (-1) ** cell.seed)

    found = judged(truth, seeds=["1", "2"])
    assert "(too few seeds to tell)" in found["sentence"] and "[" not in found["sentence"]
    assert "--set seed=1,2,3" in found["continue"]


def test_a_metric_that_is_worse_is_named_even_where_the_verdict_is_a_tie(judged):
    found = judged({"resnet": {"gain": 0, "nll_gain": -1}})
    assert found["gain"] == "no_gain" and "In NLL it is worse than text-only" in found["sentence"]


def test_a_test_set_with_the_opposite_effect_is_named(judged):
    def truth(cell):
        return {"gain": 0.75, "coco": -0.25} if arm_of(cell) == "resnet" else {"gain": 0, "coco": 0}

    found = judged(truth)
    assert found["gain"] == "gains" and "On coco alone it is worse than" in found["sentence"]


def test_regularization_compares_like_with_like_and_answers_its_question(world, tmp_path, mmt_grid):
    plan = Plan(
        read_space("regularization"), {"pair": ["en-de"]}, DataFolder(world), Store(tmp_path)
    )
    for cell in plan.cells:
        flat = cell.settings
        sees = (flat["fusion"], arm_of(cell)) == ("doubly_attentive", "resnet")
        plant(cell, 0.5 * (flat["weight_decay"] == 0.1) + 0.5 * sees)
    arguments = ["--data", world, "--out", tmp_path, "--set", "pair=en-de", "--report-only"]
    done = mmt_grid("--space", "regularization", *arguments)
    verdicts = json.loads((tmp_path / "spaces/regularization/verdicts.json").read_text())
    gains = {each["system"].split()[0]: each["gain"] for each in verdicts}
    assert gains == {"gated": "no_gain", "doubly_attentive": "gains", "imagination": "loses"}
    assert all(f"{each['system']}: {each['sentence']}." in done.stdout for each in verdicts)
    assert "took the best of 5 settings" in verdicts[2]["sentence"]
    answers = done.stdout.partition("do what the image does?\n")[2].splitlines()
    assert answers[0].count("yes, it does as well") == answers[1].count("no, the image does") == 2


def test_seeds_are_paired_only_where_they_share_training(world, tmp_path):
    named = {"a2c": {"a": {"objective": "a2c"}, "b": {"objective": "mle"}}}
    named["decay"] = {"a": {"weight_decay": "0.1"}, "b": {"weight_decay": "0"}}
    products = [{"objective": ["mle", "a2c"]}, {"weight_decay": "0.1"}]
    space = Space(name="s", seeds=list("1234"), products=products, comparisons=named)
    plan = Plan(space, {}, DataFolder(world), Store(tmp_path))
    for n, cell in enumerate(plan.cells):
        plant(cell, cell.seed + 0.25 * (n >= 4)) if n != 4 else diverge(cell)
    shared, apart = (each.headline("bleu")[1] for each in findings_of(plan).named)
    assert (shared.paired, shared.runs, shared.verdict) == (True, (3, 3), "better")
    assert (apart.paired, apart.verdict) == (False, "inconclusive")


def test_a_released_trials_result_and_sentences_are_enough(tmp_path, mmt_grid):
    out, stored = tmp_path / "out", ROOT / "tests/stored"
    (trial,) = (stored / "out/trials").iterdir()
    space = tmp_path / "s.yaml"
    space.write_text((stored / "stored.yaml").read_text() + "controls: [text_only, noise]\n")
    for cell in Plan(read_space(str(space)), {}, DataFolder(stored / "data"), Store(out)).cells:
        cell.folder.path.mkdir(parents=True)
        for name in ("result.json", "sentences.npz"):
            shutil.copy(trial / name, cell.folder.path)
    done = mmt_grid("--space", space, "--data", stored / "data", "--out", out, "--report-only")
    assert "it has +0.00 BLEU" in done.stdout and "these models only" in done.stdout
    assert "so they lack chrF" in done.stderr


def expected_gain(rows, margin):
    if any(1 in row["runs"] for row in rows):
        return "inconclusive"
    if any(row["high"] < 0 for row in rows if "text-only" in row["against"]):
        return "loses"
    if all(row["low"] > 0 for row in rows if row["against"] != TOGETHER):
        return "gains"
    return "no_gain" if any(row["high"] < margin for row in rows) else "inconclusive"


def test_every_sentence_agrees_with_its_own_table(judged):
    random, seen = np.random.default_rng(0), set()
    for case in range(60):
        levels = {arm: random.choice([0, 0, 0.05, 0.3]) for arm in ("text", "noise", "shuffled")}
        levels["resnet"] = random.choice([-0.3, 0, 0.1, 0.35, 0.6])
        accidents = random.choice([0, 0, 0.15])

        def truth(cell, levels=levels, accidents=accidents):
            if random.random() < accidents:
                return [None, "diverged", COLLAPSED][random.integers(3)]
            gain = levels[arm_of(cell)] + random.normal(0, 0.04)
            return {"gain": gain, "nll_gain": random.choice([gain, levels["noise"]])}

        seeds = [str(case * 10 + n) for n in range(random.integers(1, 5))]
        found = judged(truth, seeds=seeds, **SWEPT if case % 2 else {})
        sentence, rows = found["sentence"], {row["against"]: row for row in found["comparisons"]}
        seen.add(found["gain"])
        assert ("gains from it" in sentence) == (found["gain"] == "gains")
        assert ("incomplete" in sentence) == (found["gain"] == "incomplete")
        if found["gain"] == "incomplete":
            continue
        assert found["gain"] == expected_gain(rows.values(), 0.5)
        for row in rows.values():
            assert (row["verdict"] == "better") == (row["low"] > 0)
            assert (row["verdict"] == "worse") == (row["high"] < 0)
        shown = {
            "{difference:+z.2f} BLEU [{low:+.2f}, {high:+.2f}]".format(**r) for r in rows.values()
        }
        assert set(re.findall(r"\S+ BLEU \[.*?\]", sentence)) <= shown
        for label, bound in re.findall(r"over ([\w -]+) it is at most (\S+)", sentence):
            assert round(rows[label]["high"], 2) == float(bound) <= 0.5
        for beaten in re.findall(r"it beats (.*?), but", sentence):
            assert all(rows[each]["verdict"] == "better" for each in re.split(", | and ", beaten))
        if "Its lead over plain" in sentence:
            assert rows["text-only"]["verdict"] == "better" and found["gain"] != "gains"
        audits = [r for r in found["other_comparisons"] if r["against"] == "wrong images"]
        if "depends on the image" in sentence:
            assert [r["high"] < 0 for r in audits if r["metric"] == "nll"] == [True]
        assert ("one seed" in sentence) == any(1 in row["runs"] for row in rows.values())
    assert len(seen) == 5


def test_the_gain_from_adapting_is_not_credited_to_the_image(judged, tiny):
    space = {"fixed": {"backbone": tiny("t5")}, "controls": ["untouched", *CONTROLS]}
    found = judged(
        lambda c: -1 if not c.system.traits.trains else 0.2 * (arm_of(c) == "noise"), **space
    )
    assert found["gain"] == "no_gain" and found["adaptation"]["verdict"] == "better"
    assert re.search(r"adapting with no image gives \+[34]\.\d+ BLEU", found["sentence"])
    assert judged({})["adaptation"] is None
