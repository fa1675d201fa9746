"""Verdicts on contrastive accuracy or another chosen metric, and the words of their rows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from grid.analysis.findings import find
from grid.analysis.looks import remember_looks
from grid.analysis.measures import check_primary, recorded_measures
from grid.analysis.pooled import pooled_scores
from grid.plan.plan import Plan
from grid.report_choices import ReportChoices
from grid.space import Space
from grid.space_files import read_space
from mmt.errors import InputError
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.sentence_metrics import sentence_counts
from mmt.scoring.significance import Comparison, Levels, Scale, Variance
from mmt.scoring.verdict import NONE, TEXT_ONLY, WRONG, Dependence, Verdict
from mmt.store.folders import Store
from mmt.support.randomness import stream
from mmt.trial.data_folder import DataFolder
from tests.auditing.conftest import painted  # noqa: F401
from tests.grid.analysis.test_verdicts import FIXED, arm_of
from tests.planted import plant, plant_all
from tests.sweeps import Sweep

PAIRS = 150
SOURCES = [f"sentence {line // 2}" for line in range(2 * PAIRS)]


@pytest.fixture
def planted(world, tmp_path):
    """A finished space, in which the model has this gain in BLEU and its rivals have none."""

    def make(gain=0, shown=None, **sections):
        space = Space(name="s", metrics=[], **FIXED | sections)
        space = shown.applied_to(space) if shown else space
        plan = Plan(space, {}, DataFolder(world), Store(tmp_path))
        return plant_all(plan, lambda cell: plant(cell, gain * (arm_of(cell) == "resnet")))

    return make


def add_hits(plan, seen_pairs):
    """Each arm gets both lines of its first `seen_pairs` right, and one line of every other."""
    scores = plan.experiment.contrastive
    for cell in scores.still_to_score(plan.results().systems):
        first = stream(0, cell.id).integers(2, size=PAIRS)
        hits = np.stack([first, 1 - first], axis=1).astype(float)
        hits[: seen_pairs.get(arm_of(cell), 0)] = 1
        scores.add(cell, SOURCES, hits.ravel(), [])


def verdict_of(plan):
    (finding,) = find(plan.results()).verdicts
    return finding.to_json()


def test_a_model_with_no_gain_in_bleu_can_gain_in_contrastive_accuracy(planted):
    plan = planted(shown=ReportChoices({}, {}, [], "contrastive:set"))
    assert "no scores on the contrastive set" in verdict_of(plan)["sentence"]
    add_hits(plan, {"resnet": 30})
    found = verdict_of(plan)
    assert (found["gain"], found["metric"]) == ("gains", "contrastive_accuracy")
    assert found["splits"] == ("contrastive set",)
    assert found["dependence"] == "depends on the image"  # though wrong images cost it nothing
    assert "In BLEU it has no gain that matters" in found["sentence"]

    # The seeds agree, so the interval is a t interval over pairs, at the look's share of the risk.
    row = found["comparisons"][0]
    by_pair = 50 * (np.arange(PAIRS) < 30)
    reach = stats.t.isf(0.025 * 0.8 * 0.8, PAIRS - 1) * stats.sem(by_pair)
    assert (row["against"], row["a"], row["b"]) == (TEXT_ONLY, 60, 50)
    assert row["a"] - row["b"] - row["low"] == pytest.approx(reach, rel=0.05)


def test_contrastive_accuracy_that_a_control_matches_is_no_gain(planted):
    plan = planted(metric="contrastive", contrastive="set")
    add_hits(plan, {"resnet": 30, "shuffled": 30})
    found = verdict_of(plan)
    assert (found["gain"], found["matched_by"]) == ("no_gain", ["shuffled"])


@pytest.mark.parametrize(("seen_pairs", "seeds"), [(60, 3), (5, 5)])
def test_hits_decide_whether_more_seeds_follow(world, tmp_path, seen_pairs, seeds):
    sections = {key: FIXED[key] for key in ("products", "controls")}
    space = Space(name="s", metric="contrastive", contrastive="set", looks=[3, 5], **sections)
    plan = plant_all(Plan(space, {}, DataFolder(world), Store(tmp_path)), lambda c: plant(c, 0))
    assert len(plan.cells) == 4 * 3
    add_hits(plan, {"resnet": seen_pairs})
    assert len(plan.results().cells) == 4 * seeds


def test_a_fixed_system_is_compared_with_chance(painted, tmp_path):  # noqa: F811
    (tmp_path / "blind.py").write_text(
        "from tests.auditing.conftest import seeing\n"
        "def translate(sources, images):\n"
        "    return [seeing(source, None) for source in sources]"
    )
    sections = {"products": {"audit": "blind.py"}, "metric": "contrastive:set"}
    sweep = Sweep(tmp_path, painted, fixed={}, **sections)
    sweep.train_here()
    for seen_pairs, gain in {30: "better_with_image", 0: "no_gain"}.items():
        plan = sweep.plan()
        add_hits(plan, {"text": seen_pairs})
        found = verdict_of(plan)
        (row,) = found["comparisons"]
        assert (found["gain"], row["against"], row["b"]) == (gain, "chance", 50)
        assert found["dependence"].startswith("depends" if seen_pairs else "ignores")


def test_a_verdict_in_bleu_lists_and_mentions_contrastive_accuracy(planted):
    plan = planted(contrastive="set")
    add_hits(plan, {"resnet": 30})
    found = verdict_of(plan)
    rows = [row for row in found["other_comparisons"] if row["metric"] == "contrastive_accuracy"]
    assert (found["gain"], found["dependence"]) == ("no_gain", "depends on the image")
    assert [row["verdict"] for row in rows] == ["better"] * 4
    assert "In contrastive accuracy it is better than every rival" in found["sentence"]


def test_hits_are_read_back_only_for_their_own_set(planted):
    plan = planted(metric="contrastive", contrastive="set")
    add_hits(plan, {"resnet": 30})
    plan.experiment.contrastive.write(plan.experiment.folder)
    assert verdict_of(planted(metric="contrastive", contrastive="set"))["gain"] == "gains"
    assert verdict_of(planted(metric="contrastive", contrastive="other"))["gain"] == "incomplete"

    shown = ReportChoices({}, {}, [], "contrastive:other")
    with pytest.raises(InputError, match="no scores on the contrastive set"):
        recorded_measures(plan.design, shown.applied_to(plan.space), shown.typed_metrics)


def test_contrastive_accuracy_needs_a_set(planted):
    with pytest.raises(InputError, match="--metric contrastive:FOLDER"):
        check_primary(planted(metric="contrastive").experiment)


def test_a_set_in_a_space_is_found_beside_it(tmp_path):
    (tmp_path / "s.yaml").write_text("metric: contrastive:CoMMuTE")
    assert read_space(str(tmp_path / "s.yaml")).contrastive.data == str(tmp_path / "CoMMuTE")


def test_a_test_set_in_pairs_is_scored_by_its_translations():
    metric = find_metric("contrastive")
    sources = ["a bank", "a bank", "a bat", "a bat"]
    references = ["eine Bank", "ein Ufer", "eine Fledermaus", "ein Schläger"]
    outputs = ["eine Bank", "das Ufer", "eine Fledermaus", "eine Fledermaus"]
    counts = sentence_counts(metric, "en-de", sources, outputs, references)
    assert metric.kind.of(counts.sum(0)) == 75
    unpaired = sentence_counts(metric, "en-de", list("abcd"), outputs, references)
    assert np.isnan(metric.kind.of(unpaired.sum(0)))


def test_a_chosen_metric_does_not_take_the_margin_of_the_spaces_own(planted):
    plan = planted(shown=ReportChoices({}, {}, [], "nll"), metric="bleu", margin=3)
    assert (plan.design.primary, plan.experiment.primary.scale.margin) == ("nll", 0.01)
    same = planted(shown=ReportChoices({}, {}, [], "BLEU"), metric="bleu", margin=3)
    assert same.experiment.primary.scale.margin == 3


def test_a_verdict_in_a_second_metric_says_that_there_was_a_first(planted):
    first = planted()
    assert not verdict_of(first)["warnings"]
    remember_looks(first.store, first.results().candidates[0])
    assert "also drawn on BLEU" in verdict_of(planted(metric="nll"))["warnings"][0]


def test_pooled_scores_give_the_verdicts_figures(planted):
    results = planted(gain=0.25, pool_validation=False).results()
    findings = find(results)
    pooled = pooled_scores(results, findings)
    matchup = findings.verdicts[0].matchups[TEXT_ONLY]
    splits, row = matchup.headline("bleu")
    for side, score in [(matchup.a, row.a), (matchup.b, row.b)]:
        assert {pooled[cell.id].splits for cell in side.done_cells} == {splits}
        of_seeds = [pooled[cell.id].by_column["bleu"] for cell in side.done_cells]
        assert np.mean(of_seeds) == pytest.approx(score)


def test_only_a_name_that_renames_nothing_is_warned_of(planted):
    names = {"gated": "Gate", "gated resnet": "Ours", "text-only": "Plain", "gatde": "Gate"}
    (warning,) = planted(names=names).results().warnings
    assert "'gatde'. Did you mean 'gated'?" in warning


def row_of(gain, deviation, in_verdict=True):
    spread = Variance(deviation**2, 1000)
    scale = Scale("BLEU", 0.5)
    none = Variance(0, 4)
    return Comparison(gain, 0, scale, (5, 5), False, none, spread, 0, Levels(), in_verdict)


def test_only_retrained_rivals_can_show_a_gain():
    def verdict(*rivals):
        return Verdict({rival: row_of(1, 0.1) for rival in rivals})

    assert "gains from it" in verdict(TEXT_ONLY, "shuffled").sentence
    for rivals in [(TEXT_ONLY, WRONG), (NONE, WRONG), (NONE, "noise")]:
        assert verdict(*rivals).gain == "better_with_image"
        assert "gains from it" not in verdict(*rivals).sentence


def test_an_unclear_dependence_is_worded_as_open_and_keeps_its_stored_value():
    verdict = Verdict({TEXT_ONLY: row_of(0, 0.1)}, Dependence.UNCLEAR)
    assert verdict.sentence.startswith("may or may not depend on the image; ")
    assert verdict.dependence == "no dependence on the image shown"


def test_the_closest_rival_has_the_smallest_gain_and_not_the_lowest_bound():
    rows = {TEXT_ONLY: row_of(1.26, 0.5), "noise": row_of(1.22, 0.1)}
    assert Verdict(rows).deciding_rival == "noise"


def test_a_rows_words_agree_with_its_part_in_the_verdict_and_with_its_mark():
    settling = row_of(-0.3, 0.3)
    assert Verdict({"noise": settling}).gain == settling.verdict == "no_gain"
    assert replace(settling, in_verdict=False).reading == "inconclusive"
    small = row_of(0.2, 0.05, in_verdict=False)
    assert small.shows_gain and small.reading == "better, by less than the margin"


@pytest.mark.parametrize(("wrong_cost", "dependence"), [(1, "depends on"), (0, "ignores")])
def test_dependence_is_judged_on_translations_where_there_are_no_probabilities(
    world, tmp_path, wrong_cost, dependence
):
    def train(cell):
        plant(cell, 0, wrong_cost)
        figures = cell.folder.figures().items()
        cell.folder.write_figures({s: replace(f, nll=None, wrong_nll=None) for s, f in figures})

    plan = Plan(Space(name="s", metrics=[], **FIXED), {}, DataFolder(world), Store(tmp_path))
    found = verdict_of(plant_all(plan, train))
    assert found["dependence"] == f"{dependence} the image"
    assert "BLEU" in found["sentence"].partition("over wrong ones")[0]
