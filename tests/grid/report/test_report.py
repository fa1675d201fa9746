"""Attribution and the report, from trial folders in which the truth is planted."""

import csv
import io
import re
from base64 import b64encode

import numpy as np
import pytest

from grid.plan.plan import Plan
from grid.report.charts import line_charts
from grid.report.latex_table import latex_table
from grid.space import Space
from mmt import api
from mmt.store.folders import Store
from mmt.support.table import Table
from mmt.trial.data_folder import DataFolder
from tests.planted import findings_of, plant, plant_changes
from tests.sweeps import Sweep
from tests.toys import TOY

AUDIT = {
    "seeds": list("12345"),
    "products": {"fusion": "gated", "weight_decay": ["0", "0.1"]},
    "controls": ["text_only", "noise", "shuffled"],
}


def planted_findings(world, out, gain, wrong_cost, **space):
    plan = Plan(Space(name="s", **AUDIT | space), {}, DataFolder(world), Store(out))
    for cell in plan.cells:
        flat = cell.settings
        plant(cell, gain(flat), wrong_cost if flat.get("features") == "resnet" else 0)
    return findings_of(plan)


def test_the_tuned_baseline_is_chosen_on_validation(world, tmp_path):
    plan = Plan(
        Space(name="s", **AUDIT | {"controls": "text_only"}), {}, DataFolder(world), Store(tmp_path)
    )
    for cell in plan.cells:
        decayed = cell.settings["weight_decay"] > 0
        plant(cell, gain=-decayed, validation_gain=+decayed)
    first = findings_of(plan).verdicts[0]
    assert first.matchups["tuned text-only"].b.settings["weight_decay"] == 0.1
    assert first.warnings == [
        "The best text-only weight_decay, 0.1, is at the edge of those tried.",
        "It was not compared with a copy trained on random numbers or a copy trained on other "
        "sentences' images, as `controls: [noise, shuffled]` would.",
    ]


def test_only_the_primary_comparison_goes_uncorrected(world, tmp_path):
    named = {
        "a": {"features": "shuffled", "fusion": "gated", "weight_decay": "0"},
        "b": {"features": "noise"},
    }
    other = named | {"b": {"weight_decay": "0.1"}}
    p = {}
    for primary in ("nll", None):
        comparisons = {"mine": named | {"primary": primary}, "other": other}
        findings = planted_findings(
            world,
            tmp_path,
            lambda f: 0.2 * (f.get("features") != "noise"),
            0,
            comparisons=comparisons,
        )
        contrast = findings.named[0]
        p[primary] = [contrast.headline(metric)[1].p for metric in ("nll", "bleu")]
    assert p["nll"][0] < p[None][0] and p["nll"][1] == p[None][1]


def test_the_report_of_a_part_finished_space_needs_no_network(world, tmp_path, mmt_grid):
    attack = "<script>alert(1)</script> $x_1$"
    sweep = Sweep(tmp_path, world, **AUDIT | {"seeds": [1, 2]}, description=attack)
    plan = Plan(
        Space(
            name="s",
            fixed={key: str(value) for key, value in TOY.items()},
            **AUDIT | {"seeds": ["1", "2"]},
        ),
        {},
        DataFolder(world),
        Store(sweep.out),
    )
    for cell in plan.cells[:-3]:
        plant(cell, 0, 1)
        if "features" in cell.settings:
            plant_changes(cell, [attack] * 16, ["</script>"] * 16)
    assert mmt_grid(*sweep.arguments, "--report-only").returncode == 0
    folder = sweep.out / "spaces/toy"
    page = (folder / "report.html").read_text()
    assert "13 of 16 trials are done" in page and page.index("Verdicts") < page.index("Scores")
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page
    assert page.count("</script>") == page.count("<script") == 3
    assert {link[:5] for link in re.findall(r'src="([^"]*)', page)} == {"data:"}
    assert {link[:5] for link in re.findall(r'href="([^"]*)', page)} == {"data:"}
    linked = re.findall(r'download="([^"]*)" href="data:[^,]*,([^"]*)', page)
    files = [*folder.glob("tables/*"), *folder.glob("figures/*"), folder / "paper.tex"]
    assert {(path.name, b64encode(path.read_bytes()).decode()) for path in files} <= set(linked)
    assert {path.stem for path in folder.glob("figures/*")} >= {"gate_mean", "decay-test"}
    assert {path.name for path in folder.glob("tables/scores.*")} == {"scores.csv", "scores.tex"}
    attached = (sweep.client().list_artifacts(run.info.run_id, "report") for run in sweep.runs())
    assert sum(each.path == "report/report.html" for found in attached for each in found) == 1
    scores = [
        row["test_bleu"]
        for row in sweep.rows()
        if row["name"].startswith("text-only weight_decay=0 ")
    ]
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in re.sub("<.*?>", "", page)


def test_names_stay_text_in_csv_and_latex():
    table = Table.of([{"name": '=HYPERLINK("x")', "gain": -1.5}, {"name": r"a_b & \input{c} 5%"}])
    assert list(csv.reader(io.StringIO(table.csv())))[1] == ['\'=HYPERLINK("x")', "-1.5"]
    assert r"a\_b \& \textbackslash{}input\{c\} 5\% &" in latex_table(table)


def test_a_system_keeps_its_colour_and_no_line_is_dropped(world, tmp_path):
    decays = {"fusion": ["none", "gated"], "weight_decay": ["0", "0.001", "0.01", "0.1", "1"]}
    plan = Plan(Space(name="s", products=decays), {}, DataFolder(world), Store(tmp_path))
    for cell in plan.cells:
        plant(cell, 0)
    drawn = {chart.name: chart for chart in line_charts(plan.results())}

    def colour(chart, label):
        before = drawn[chart].svg.partition(f">{label}<")
        assert before[1]
        return re.findall("stroke: (#\\w+)", before[0])[-1]

    assert len(drawn["valid_nll"].panels) == 2
    for system in {cell.system.name for cell in plan.cells}:
        assert colour("valid_nll", system) == colour("gate_mean", system)
    families = [colour("decay-test", name) for name in ("text-only", "gated")]
    assert families == [colour("valid_nll", f"{n} weight_decay=0") for n in ("text-only", "gated")]
    assert len(set(families)) == 2


def reported(world, tmp_path, mmt_grid, *flags, **space):
    sweep = Sweep(tmp_path, world, **AUDIT | {"seeds": [1, 2, 3], "metrics": []} | space)
    for cell in sweep.plan().cells:
        plant(cell, 0.5 * (cell.settings.get("features") == "resnet"), 1)
    done = mmt_grid(*sweep.arguments, "--report-only", *flags)
    assert done.returncode == 0, done.stderr
    return sweep, sweep.out / "spaces/toy"


def test_the_main_table_has_the_verdicts_figure_and_the_columns_and_names_asked_for(
    world, tmp_path, mmt_grid
):
    flags = ["--column", "pooled BLEU=BLEU", "--column", "test nll", "--name", "gated=Ours"]
    space = {"products": {"fusion": "gated"}, "fixed": TOY | {"average_last": 1}}
    sweep, folder = reported(world, tmp_path, mmt_grid, *flags, pool_validation=True, **space)
    (row, *_) = api.verdicts("toy", sweep.out)[0]["comparisons"]
    rows = list(csv.DictReader(io.StringIO((folder / "tables/scores.csv").read_text())))
    (winner,) = [own for own in rows if own["system"] == row["system"]]
    assert list(winner)[:5] == ["system", "BLEU", "BLEU sd", "BLEU marks", "test NLL"]
    assert float(winner["BLEU"]) == pytest.approx(row["a"]) and winner["BLEU marks"] == "†"
    trials = [trial for trial in sweep.rows() if trial["name"].startswith(row["system"])]
    assert np.mean([trial["pooled_bleu"] for trial in trials]) == pytest.approx(row["a"])
    assert "Ours resnet" in (folder / "tables/scores.tex").read_text()


def test_a_comparison_has_one_interval_wherever_it_is_shown(world, tmp_path, mmt_grid):
    named = {"a": {"features": "noise"}, "b": {"features": "resnet"}}
    _, folder = reported(world, tmp_path, mmt_grid, comparisons={"Reversed": named})
    rows = list(csv.DictReader(io.StringIO((folder / "tables/comparisons.csv").read_text())))
    pairs = [
        (frozenset([own["system"], own["against"]]), own["metric"], own["sentences"])
        for own in rows
    ]
    assert len(set(pairs)) == len(pairs) > 8
    ends = {f"{abs(float(own[end])):.2f}" for own in rows for end in ("low", "high")}
    shown = re.findall(
        r"\[[+-](\d+\.\d\d), [+-](\d+\.\d\d)\]", (folder / "report.html").read_text()
    )
    assert len(shown) > 8 and {end for pair in shown for end in pair} <= ends
