"""Tuning, looks and ranges."""

import json
import re
import shlex
import shutil
from collections import Counter

import numpy as np
import pytest

from grid.plan.plan import Plan
from grid.ranges import tuned_settings
from grid.space_files import read_space
from mmt import api
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from tests.grid.analysis.test_verdicts import arm_of
from tests.planted import diverge, findings_of, plant, plant_all
from tests.sweeps import Sweep
from tests.toys import documented

BEST = {"resnet": (0.1, 0.2), "noise": (0, 0.4), "shuffled": (0.01, 0.3), "text": (0.1, 0.4)}


@pytest.fixture
def planned(world, tmp_path):
    """A new plan each time, as after a stop: only the stored trials carry over."""

    def plan(space="audit", **overrides):
        space = read_space(space) if isinstance(space, str) else space
        space.metrics = []
        made = Plan(
            space,
            {k: v.split(",") for k, v in overrides.items()},
            DataFolder(world),
            Store(tmp_path),
        )
        made.results()
        return made

    return plan


def run(make_plan, train, most=1000):
    rounds = []
    while True:
        plan = make_plan()
        pending = [cell for cell in plan.cells if cell.status() == "pending"]
        if not pending or sum(rounds) + len(pending) > most:
            break
        rounds.append(len(pending))
        for cell in pending:
            train(cell)
    return plan, rounds


def verdict_of(plan):
    (found,) = findings_of(plan).verdicts
    return found.verdict


def setting_of(cell):
    return cell.settings["weight_decay"], cell.settings["dropout"]


def test_each_arm_is_tuned_for_itself_on_validation_and_judged_on_fresh_seeds(planned):
    def train(cell):
        best = setting_of(cell) == BEST[arm_of(cell)]
        if cell.tuning and setting_of(cell) == (0, 0.2):
            return diverge(cell)
        lucky = cell.seed == 1001 and setting_of(cell) == (0.01, 0.2)
        on_test = -best if cell.tuning else (arm_of(cell) == "resnet") + 0.2 * best
        return plant(cell, on_test, 1, validation_gain=0.5 * best + lucky)

    assert "the tuning of the model, text-only" in verdict_of(planned()).sentence
    plan, rounds = run(planned, train)
    fresh = [cell for cell in plan.cells if not cell.tuning]
    assert rounds == [36, 24, 20] and verdict_of(plan).gain == "gains"
    assert {(arm_of(c), setting_of(c)) for c in fresh} == {*BEST.items(), ("text", (0, 0.3))}
    assert {cell.seed for cell in fresh} == {1, 2, 3, 4}
    assert min(cell.seed for cell in plan.cells if cell.tuning) > 10
    assert plan.results().trial_bounds() == (76, 110)


def wavering(cell):
    """Seeds that differ by 1.6 points, which four are too few to see through."""
    sees = arm_of(cell) == "resnet"
    plant(cell, sees * (0.25 + 0.2 * (-1) ** cell.seed), 1)


def test_seeds_are_added_until_there_is_a_verdict_and_no_look_is_cut_short(planned):
    plan, rounds = run(lambda: planned("audit-quick"), wavering, most=16)
    waiting = verdict_of(plan)
    assert waiting.gain == "inconclusive" and "Run the same command again" in waiting.sentence
    for cell in plan.cells[16:-1]:
        wavering(cell)
    assert verdict_of(planned("audit-quick")).sentence == waiting.sentence
    plan, rounds = run(lambda: planned("audit-quick"), wavering)
    assert verdict_of(plan).gain == "gains" and len(plan.cells) in (28, 40) and rounds[0] == 1


def test_it_stops_when_no_number_of_seeds_would_do(planned):
    def train(cell):
        """Each system has luck of its own on each sentence, which its seeds share."""
        plant(cell, 0)
        figures = cell.folder.figures()
        luck = np.random.default_rng(len(arm_of(cell))).normal(0, 4, (1000, 1))
        for each in figures.values():
            each.bleu[:, :4] += (luck - luck.mean()) * (arm_of(cell) == "resnet")
        cell.folder.write_figures(figures)

    plan, rounds = run(lambda: planned("audit-quick"), train)
    assert rounds == [16] and "too small for any number of seeds" in verdict_of(plan).sentence


def test_set_fixes_or_replaces_what_is_tuned_and_seeds_replace_looks(planned):
    plan, _ = run(
        lambda: planned(dropout="0.1", weight_decay="0,0.5", seed="7,1001"), lambda c: plant(c, 0)
    )
    assert {setting_of(cell) for cell in plan.cells} == {(0, 0.1), (0.5, 0.1)}
    seeds = {tuning: {c.seed for c in plan.cells if c.tuning is tuning} for tuning in (True, False)}
    assert seeds == {True: {1002, 1003, 1004}, False: {7, 1001}}
    assert not any(cell.tuning for cell in planned(dropout="0.1", weight_decay="0").cells)


def test_a_plug_ins_option_is_tuned_only_where_it_applies(planned, tmp_path):
    space = read_space("audit")
    space.tune = {"film_rate": ["log:0.1..10"]}
    plan = planned(space, fusion=str(documented("Film", tmp_path)))
    counts = Counter((arm_of(cell), cell.tuning) for cell in plan.cells)
    assert counts == {(arm, arm != "text"): 4 if arm == "text" else 9 for arm in BEST}


def test_ranges_are_covered_evenly_and_repeat_with_their_seed():
    tune = {
        "rate": ["log:1e-4..1"],
        "share": ["Uniform: 0 .. 0.4"],
        "layers": ["whole:1..4"],
        "x": ["a", "b"],
    }
    settings = tuned_settings(tune, 4, seed=0)
    columns = {key: sorted(each[key] for each in settings) for key in tune}
    assert sorted(np.floor(np.log10(np.array(columns["rate"], float)))) == [-4, -3, -2, -1]
    assert [int(10 * float(each)) for each in columns["share"]] == [0, 1, 2, 3]
    assert columns["layers"] == list("1234") and columns["x"] == list("aabb")
    assert settings == tuned_settings(tune, 4, seed=0) != tuned_settings(tune, 4, seed=1)


def test_the_dry_run_gives_the_least_and_the_most(world, tmp_path, mmt_grid):
    done = mmt_grid("--space", "audit-quick", "--data", world, "--out", tmp_path, "--dry-run")
    assert "at least 16 trials, at most 40" in done.stderr and done.stdout.count("pending") == 16


@pytest.mark.slow
def test_one_command_runs_every_round_and_a_second_none(world, tmp_path, mmt_grid):
    space = {"products": {"fusion": "gated"}, "controls": ["text_only", "noise"], "looks": [2, 3]}
    space |= {"tune": {"weight_decay": [0, 0.1]}, "tuning": {"finalists": 1, "seeds": 1}}
    sweep = Sweep(tmp_path, world, **space)
    done = sweep.run()
    assert done.returncode == 0 and done.stderr.count("to run") == 2, done.stderr
    assert Counter(row["tuning"] for row in sweep.rows())[True] == 6
    assert (
        json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())[0]["sentence"]
        in done.stdout
    )
    sweep.assert_mirrored()
    assert "0 to run" in mmt_grid(*sweep.arguments).stderr


def undecided(cell):
    plant(cell, (arm_of(cell) == "resnet") * (0.07 + 0.12 * (-1) ** cell.seed), 1)


def test_the_printed_command_grows_a_space_and_the_folder_remembers_the_look(
    world, tmp_path, mmt_grid
):
    space = {"products": {"fusion": "gated"}, "controls": ["text_only", "noise"], "metrics": []}
    sweep, seeds = Sweep(tmp_path, world, seeds=[1, 2, 3, 4, 5, 6], **space), "1,2,3,4,5,6,7,8"
    plant_all(sweep.plan(), undecided)
    command = mmt_grid(*sweep.arguments).stdout.partition("seen so far:\n")[2].splitlines()[0]
    (first,) = api.verdicts("toy", sweep.out)
    count = int(re.search(r"About (\d+) seeds in all", first["sentence"])[1])
    listed = mmt_grid(*shlex.split(command)[1:], "--dry-run").stdout
    assert (listed.count(" done "), listed.count(" pending ")) == (18, 3 * (count - 6))

    def interval():
        mmt_grid(*sweep.arguments, "--set", f"seed={seeds}", "--report-only")
        row = api.verdicts("toy", sweep.out)[0]["comparisons"][0]
        return row["low"], row["high"]

    plant_all(sweep.plan(seed=seeds), undecided)
    grown = interval()
    assert "1 other look" in sweep.page() and interval() == grown
    shutil.rmtree(sweep.out / "looks")
    fresh = interval()
    assert grown[0] < fresh[0] < fresh[1] < grown[1]
