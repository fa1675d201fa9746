"""Contrastive accuracy on the page: what it means, its interval, and chance."""

import csv

import numpy as np
import pytest
from scipy import stats

from grid.report.tables import CONTRASTIVE_MEANING
from tests.auditing.test_benchmarks import benchmark, plain
from tests.auditing.test_trial import PAINTER, program
from tests.grid.analysis.test_choice_of_metric import PAIRS, add_hits, planted  # noqa: F401
from tests.planted import cheaply, plant, report_on
from tests.sweeps import Sweep
from tests.toys import write_lines


def table_in(folder):
    lines = (folder / "tables/contrastive.csv").read_text().splitlines()
    return {row["system"]: row for row in csv.DictReader(lines)}


def test_a_named_set_has_each_systems_interval_beside_chance(planted):  # noqa: F811
    with cheaply():
        plan = planted(metric="contrastive", contrastive="set")
        add_hits(plan, {"resnet": 30})
        folder = report_on(plan)
    rows = table_in(folder)
    model = rows["gated resnet"]
    assert (model["chance"], model["above chance"]) == ("50", "yes")
    assert rows["text-only"]["above chance"] == "no"
    reach = stats.t.isf(0.025, PAIRS - 1) * stats.sem(50 * (np.arange(PAIRS) < 30))
    assert 60 - float(model["contrastive accuracy low"]) == pytest.approx(reach, rel=0.05)
    assert CONTRASTIVE_MEANING in (folder / "report.html").read_text()
    assert "contrastive accuracy" in (folder / "tables/scores.csv").read_text()


def test_an_audit_of_a_paired_test_set_has_its_interval(tmp_path):
    data = benchmark(tmp_path / "data", plain)
    sweep = Sweep(tmp_path, data, fixed={}, products={"audit": str(program(tmp_path, PAINTER))})
    sweep.train_here()
    with cheaply():
        folder = report_on(sweep.plan())
    (row,) = table_in(folder).values()
    assert row["set"] == "test" and float(row["contrastive accuracy low"]) == 100
    assert CONTRASTIVE_MEANING in (folder / "report.html").read_text()


def test_a_trained_models_translations_of_a_paired_set_have_one_too(own_world, tmp_path):
    references = ["eine bank", "ein ufer"] * 8
    write_lines(next(own_world.rglob("test*.en")), [f"bank {line // 2}" for line in range(16)])
    write_lines(next(own_world.rglob("test*.de")), references)
    plan = Sweep(tmp_path, own_world, products={"fusion": "gated"}, metrics=["contrastive"]).plan()
    with cheaply(16):
        for cell in plan.cells:
            plant(cell, 0)
            cell.folder.write_hypotheses("val", ["x"] * 16)
            cell.folder.write_hypotheses("test", references[:8] + ["eine bank"] * 8)
        (row,) = table_in(report_on(plan)).values()
    reach = stats.t.isf(0.025, 7) * stats.sem([100] * 4 + [50] * 4, ddof=0)
    assert float(row["contrastive accuracy"]) == 75
    assert 75 - float(row["contrastive accuracy low"]) == pytest.approx(reach, rel=0.1)
