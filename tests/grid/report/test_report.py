"""Attribution and the report, from trial folders in which the truth is planted."""

import csv
import io
import re
import shutil

import numpy as np
from PIL import Image

from grid.analysis.attribution import attribute
from grid.analysis.seed_groups import gather
from grid.plan import Plan
from grid.report.figures import charts
from grid.report.formats import Table
from grid.space import Space
from mmt.trial.data_folder import DataFolder
from mmt.trial.results_folder import Store
from tests.planted import plant
from tests.sweeps import Sweep
from tests.toys import TOY

AUDIT = {
    "seeds": list("12345"),
    "products": {"fusion": "gated", "weight_decay": ["0", "0.1"]},
    "controls": ["text_only", "noise", "shuffled"],
}


def findings_of(world, out, gain, wrong_cost, **space):
    plan = Plan(Space(name="s", **AUDIT | space), {}, DataFolder(world), Store(out))
    for cell in plan.cells:
        flat = cell.config.flat()
        plant(cell, gain(flat), wrong_cost if flat.get("features") == "resnet" else 0)
    return attribute(plan, gather(plan))


def real(flat):
    return flat.get("features") == "resnet"


def test_the_tuned_baseline_is_chosen_on_validation(world, tmp_path):
    plan = Plan(
        Space(name="s", **AUDIT | {"controls": "text_only"}), {}, DataFolder(world), Store(tmp_path)
    )
    for cell in plan.cells:
        decayed = cell.config.training.weight_decay > 0
        plant(cell, gain=-decayed, validation_gain=+decayed)
    first = attribute(plan, gather(plan)).attributions[0]
    assert first.contrasts["tuned text-only"].b.settings["weight_decay"] == 0.1
    assert first.warnings == [
        "The best text-only weight_decay, 0.1, is at the edge of those tried.",
        "Controls that are lacking: noise, shuffled.",
    ]


def test_only_the_primary_comparison_goes_uncorrected(world, tmp_path):
    named = {
        "a": {"features": "resnet", "fusion": "gated", "weight_decay": "0"},
        "b": {"features": "noise"},
    }
    other = named | {"b": {"features": "shuffled"}}
    p = {}
    for primary in ("nll", None):
        comparisons = {"mine": named | {"primary": primary}, "other": other}
        findings = findings_of(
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
        plant(cell, 0, 1, sentence=attack)
    assert mmt_grid(*sweep.arguments, "--report-only").returncode == 0
    folder = sweep.out / "spaces/toy"
    page = (folder / "report.html").read_text()
    assert "13 of 16 trials are done" in page and page.index("Verdicts") < page.index("Scores")
    assert "<script" not in page and page.count("&lt;script&gt;") > 1
    assert {link[:5] for link in re.findall(r'src="([^"]*)', page)} == {"data:"}
    linked = {folder / link for link in re.findall(r'href="(?!data:|#)([^"]*)', page)}
    assert linked >= {*folder.glob("tables/*"), *folder.glob("figures/*"), folder / "paper.tex"}
    assert all(path.is_file() for path in linked)
    assert {path.stem for path in folder.glob("figures/*")} >= {"gate_mean", "decay-test"}
    assert {path.name for path in folder.glob("tables/scores.*")} == {"scores.csv", "scores.tex"}
    attached = (sweep.client().list_artifacts(run.info.run_id, "report") for run in sweep.runs())
    assert sum(each.path == "report/report.html" for found in attached for each in found) == 1
    scores = [
        row["test_bleu"]
        for row in sweep.rows()
        if row["name"].startswith("text-only weight_decay=0 ")
    ]
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in page


def test_names_stay_text_in_csv_and_latex():
    table = Table(["name", "gain"], [['=HYPERLINK("x")', -1.5], [r"a_b & \input{c} 5%", None]])
    assert list(csv.reader(io.StringIO(table.csv())))[1] == ['\'=HYPERLINK("x")', "-1.5"]
    assert r"a\_b \& \textbackslash{}input\{c\} 5\% &" in table.latex()


def test_a_system_keeps_its_colour_and_no_line_is_dropped(world, tmp_path):
    decays = {"fusion": ["none", "gated"], "weight_decay": ["0", "0.001", "0.01", "0.1", "1"]}
    plan = Plan(Space(name="s", products=decays), {}, DataFolder(world), Store(tmp_path))
    for cell in plan.cells:
        plant(cell, 0)
    drawn = {chart.name: chart for chart in charts(list(gather(plan).values()))}

    def colour(chart, label):
        before = drawn[chart].svg.partition(f">{label}<")
        assert before[1]
        return re.findall("stroke: (#\\w+)", before[0])[-1]

    assert len(drawn["valid_nll"].panels) == 2
    for system in {cell.system for cell in plan.cells}:
        assert colour("valid_nll", system) == colour("gate_mean", system)
    families = [colour("decay-test", name) for name in ("text-only", "gated")]
    assert families == [colour("valid_nll", f"{n} weight_decay=0") for n in ("text-only", "gated")]
    assert len(set(families)) == 2


def test_changed_words_are_marked_beside_their_photo(own_world, tmp_path, mmt_grid):
    (own_world / "images").mkdir()
    for name in DataFolder(own_world).splits("en-de")["test"].images:
        Image.new("RGB", (600, 400), "red").save(own_world / "images" / name, "JPEG")
    sweep = Sweep(tmp_path, own_world, products={"fusion": "gated"}, names={"gated": "Gated"})
    (cell,) = sweep.plan().cells
    plant(cell, 0, 1)
    texts = {"source": "a bat", "reference": "x", "right": "ein schläger", "wrong": "ein tier"}
    changed = [texts | {"line": 2, "cost": 1}]
    cell.folder.write("result", cell.folder.result() | {"most_changed": changed})
    cell.folder.write_hypotheses("test", ["ein schläger"] * 16)
    cell.folder.write_hypotheses("test", ["ein tier"] * 3 + ["ein schläger"] * 13, "wrong-1")
    for _ in ("with the data", "without it"):
        mmt_grid(*sweep.arguments, "--report-only")
        page = sweep.page()
        assert "ein <mark>schläger</mark>" in page and "ein <mark>tier</mark>" in page
        assert "<b>schläger</b> (3 of 16)" in page and 'alt="The photo of line 2"' in page
        assert "Gated" in (sweep.out / "spaces/toy/tables/scores.tex").read_text()
        shutil.rmtree(own_world, ignore_errors=True)
