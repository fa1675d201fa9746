"""What the tables, their CSV files and the charts say of planted results."""

import csv
import io
from dataclasses import replace
from statistics import median

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from grid.report import gaps
from grid.report.audience import Audience
from grid.report.lines import PanelLayout, Plot, panels
from grid.report.scores import Scores
from mmt.support.table import Column, Number, Row, Table
from tests.planted import COLLAPSED, cheaply, findings_of, plant, report_on
from tests.sweeps import Sweep

CONTROLLED = {"products": {"fusion": "gated"}, "controls": ["text_only", "noise"], "metrics": []}


@pytest.fixture(autouse=True)
def cheap():
    with cheaply():
        yield


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def wide_table(plan):
    return Scores(plan.results(), findings_of(plan)).on_each_set()


def bold_cells(table, name):
    return [cell.is_best for cell in table.cells_of(table.names.index(name))]


def test_every_figure_in_a_csv_file_is_a_number(world, tmp_path):
    plan = Sweep(tmp_path, world, **CONTROLLED, seeds=[1, 2, 3]).plan()
    for cell in plan.cells:
        plant(cell, cell.settings.get("features") == "resnet", 1)
    folder = report_on(plan)

    words = ("system", "against", "split", "metric", "sentences", "verdict")
    for name in ("scores", "all-scores", "verdicts", "metrics", "comparisons"):
        rows = rows_of((folder / f"tables/{name}.csv").read_text())
        assert rows and "system" in rows[0]
        for row in rows:
            for column, value in row.items():
                if value and column not in words and not column.endswith(" marks"):
                    float(value)
    first, *_ = rows_of((folder / "tables/verdicts.csv").read_text())
    assert 0 < float(first["BLEU low"]) < float(first["BLEU"]) < float(first["BLEU high"])


def test_a_published_figure_is_a_number_in_csv_in_the_unit_of_ours():
    ours = Row(["ours", Number(2_600_000, 1, factor=1e-6, unit="M")])
    theirs = Row(["theirs", "2.9M†"], is_quoted=True)
    rows = rows_of(Table([Column("system"), Column("size")], [ours, theirs]).csv())
    assert [float(row["size"]) for row in rows] == pytest.approx([2.6, 2.9])
    assert rows[0]["size unit"] == "M" and rows[1]["size as printed"] == "2.9M†"


def test_nothing_is_bold_where_all_tie(world, tmp_path):
    plan = Sweep(tmp_path, world, **CONTROLLED).plan()
    for cell in plan.cells:
        plant(cell, COLLAPSED, nll_gain=cell.settings.get("features") == "resnet")
    table = wide_table(plan)
    assert not any(bold_cells(table, "test BLEU")) and sum(bold_cells(table, "val NLL")) == 1


def test_no_nll_is_bold_among_systems_with_other_tokens(world, tmp_path):
    plan = Sweep(tmp_path, world, products={"merges": [0, 20]}, metrics=[]).plan()
    for gain, cell in enumerate(plan.cells):
        plant(cell, gain)
    assert bold_cells(wide_table(plan), "val NLL") == [False, True]

    figures = cell.folder.figures()
    in_more_tokens = replace(figures["val"], nll=figures["val"].nll * [1, 2])
    cell.folder.write_figures(figures | {"val": in_more_tokens})
    table = wide_table(Sweep(tmp_path, world, products={"merges": [0, 20]}, metrics=[]).plan())
    assert bold_cells(table, "val NLL") == [False, False]
    assert bold_cells(table, "val BLEU") == [False, True]


GATES = [2e-6, 0.009, 0.0, 4e-6, 1e-7]  # One seed would set their mean.


def test_the_gates_column_has_the_median_and_the_range(world, tmp_path):
    plan = Sweep(tmp_path, world, products={"fusion": "gated"}, seeds=[1, 2, 3, 4, 5]).plan()
    for cell, gate in zip(plan.cells, GATES, strict=True):
        plant(cell, 0)
        result = cell.folder.result()
        result["scores"]["val"]["gate_mean"] = gate
        cell.folder.write("result", result)
    table = wide_table(plan)
    assert str(table.cells_of(table.names.index("gate"))[0]) == "2e-06 (0 to 0.009)"


def drawn(plot):
    """Return the axes of a plot's one panel, and its layout."""
    layout = PanelLayout({name: {} for name in plot.lines}, str)
    (panel,) = panels(plot, layout)
    axes = Figure(figsize=(3.3, panel.height), dpi=200).add_axes((0, 0, 1, 1))
    panel.draw(axes)
    axes.get_legend().remove()
    return axes, layout


def test_the_gates_curve_is_the_median_of_all_seeds():
    axes, _ = drawn(Plot("", "", "", {"gated": {1: [0.5] * 5, 2: GATES}}, is_log=True))
    assert list(axes.lines[0].get_ydata()) == [0.5, median(GATES)]


@pytest.mark.parametrize("is_curve", [True, False])
def test_equal_lines_can_all_be_seen_with_the_tested_one_in_front(is_curve):
    line = {epoch: [2 + 1 / epoch] for epoch in range(1, 9)}
    lines = dict.fromkeys(["text-only", "model", "noise", "shuffled"], line)
    axes, layout = drawn(Plot("", "", "", lines, is_curve=is_curve, foremost={"model"}))
    for marked in [each for each in axes.lines if each.get_marker() not in ("", "None")]:
        marked.set_visible(False)  # The lines must show without their markers' help.
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3] / 255

    for name in lines:
        has_colour = (abs(pixels - to_rgb(layout.colour(name))) < 0.1).all(-1)
        assert has_colour.any(0).mean() > 0.6, name  # along most of the width
    curves = [each for each in axes.lines if each.get_linestyle() == "-"]
    assert max(curves, key=lambda each: each.zorder).get_color() == layout.colour("model")


def test_a_failed_trial_is_shown_with_its_file_and_line(world, tmp_path):
    sweep = Sweep(tmp_path, world, products={"fusion": "unlucky.py", "mishap": "raises"})
    with pytest.raises(Exception, match="out of memory"):
        sweep.train_here()
    plan = sweep.plan()
    source = (tmp_path / "unlucky.py").read_text().splitlines()
    line = 1 + next(number for number, text in enumerate(source) if "raise Runtime" in text)
    page = (report_on(plan) / "report.html").read_text()
    assert f"at line {line} of <code>{tmp_path / 'unlucky.py'}</code>" in page

    for_server = Audience.on_server(plan.experiment, gets_text=False)
    (group,) = gaps.missing(gaps.states(plan.results()), for_server)
    assert f"unlucky.py:{line}" in group.sentence and "memory" not in str(group)
