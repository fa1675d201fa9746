"""Every table and figure of both papers, from the shipped spaces with planted results."""

import csv
import io
import re
import shutil
import subprocess
from collections import Counter
from statistics import mean

import pytest

from grid.analysis.findings import Findings
from grid.papers import published
from grid.papers.exhibits import described
from grid.plan.plan import Plan
from grid.records import record, recorded_results
from grid.report.paper import document
from grid.report.papers import exhibits, figures
from grid.report.papers.matching import Matches, StoredSystems
from grid.report.scores import Scores
from grid.space_files import SHIPPED, read_space
from mmt.scoring import metrics
from mmt.store.folders import Store
from mmt.store.launches import read_launch
from mmt.store.records import Epoch
from mmt.support.table import shown
from mmt.trial.data_folder import DataFolder
from mmt.trial.demo import write_world
from mmt.vision.stored import feature_path
from tests import planted
from tests.grid.report.test_pages import needs
from tests.toys import ROOT

WU, QIAN = "Wu et al. 2021", "Qian et al. 2018"
TESTS = ["test_2016_flickr", "test_2017_flickr", "test_2017_mscoco"]
LINES = 56  # the last that Qian et al. show
GAINS = {"gated": 10, "imagination": 5, "uvr": 5, "balanced": -5}
SECONDS = {"mle": 10, "critic": 20, "joint": 30}
ATTACK = r"<b>50%</b> \input{x} &apos;s"
SPACES = {"systems": "1,2,3", "regularization": 1, "reinforcement": 1, "reinforcement-samples": 1}
SPACES |= {"vatex": 1, "iwslt14": 1, "systems-objects": "1,2,3"}


def plant(cell):
    """Each system, pair and test set gets figures of its own."""
    keys = cell.settings
    gain = GAINS.get(keys["fusion"], 0) * (keys.get("features") != "noise")
    planted.plant(cell, gain, **dict.fromkeys(TESTS, gain))
    result, stages = cell.folder.result(), ["mle"] * 4
    if keys["objective"] == "a2c":
        stages[3:] = ["critic"] * bool(keys["critic_epochs"]) + ["joint"]
    for split, scores in result["scores"].items():
        bleu = scores["bleu"]
        scores |= {"perplexity": bleu / 4, "reward": bleu + 5, "gate_awareness": bleu / 200}
        words = [keys["fusion"], keys["objective"], ATTACK]
        cell.folder.write_hypotheses(
            split, [" ".join([*words, str(n)]) for n in range(1, LINES + 1)]
        )
    cell.folder.write("result", result | {"parameters": 100_000 * len(keys["fusion"])})
    rows = [
        {"seconds": SECONDS[stage], "gate_mean": 0.1**n, "valid_reward": n, "valid_bleu": 2 * n}
        for n, stage in enumerate(stages)
    ]
    cell.folder.write_history([Epoch(stages[n], n, n, row).to_row() for n, row in enumerate(rows)])


class Lab:
    """Toy corpora that pass for the papers', and one results folder."""

    def __init__(self, root, patch):
        self.store, self.data = Store(root / "out"), {}
        for name, size in {"multi30k": 96, "iwslt14": 95, "vatex": 94}.items():
            self.data[name] = DataFolder(self._corpus(root / name, size))
            sizes = dict.fromkeys(["val", "test", *TESTS], LINES)
            sizes |= {} if name == "multi30k" else {"train": size}
            patch.setitem(published.SENTENCES, name, sizes)
        for pair in published.MULTI30K_TRAIN:
            train = self.data["multi30k"].splits(pair)["train"]
            patch.setitem(published.MULTI30K_TRAIN, pair, train.text_digest)

    def _corpus(self, root, size):
        write_world(root, {"train": size} | dict.fromkeys(["val", "test", *TESTS], LINES))
        for path in list(root.rglob("*.de")):
            for language in ("fr", "cs", "zh"):
                shutil.copy(path, path.with_suffix(f".{language}"))
        for split in ("train", "val"):
            for layer in ("avgpool", "patches"):
                videos = feature_path(root, "i3d", split, layer)
                videos.parent.mkdir(exist_ok=True)
                shutil.copy(feature_path(root, "resnet", split, layer), videos)
        return root

    def run(self, name, metrics=(), corpus="multi30k", store=None, **sets):
        space = read_space(name)
        space.metrics = [*metrics]
        sets = {key: str(values).split(",") for key, values in sets.items()}
        plan = Plan(space, sets, self.data.get(name, self.data[corpus]), store or self.store)
        for cell in plan.cells:
            if cell.status() == "pending":
                plant(cell)
        record(plan.results())
        return plan


def rows_of(sheet):
    """As a reader sees them, by label and source."""
    rows = [dict(zip(sheet.names, map(shown, row.cells), strict=True)) for row in sheet.rows]
    return {(row[sheet.names[0]], row["source"]): row for row in rows}


def scores_of(plan, split, figure, **keys):
    cells = [cell for cell in plan.cells if keys.items() <= cell.settings.items()]
    return [cell.folder.result()["scores"][split][figure] for cell in cells]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    real = metrics.meteor_scores

    def meteor(hypotheses, references, language):  # words would need WordNet
        return (
            real(hypotheses, references, language) if language == "zh" else [*map(len, hypotheses)]
        )

    with pytest.MonkeyPatch.context() as patch, planted.cheaply(LINES):
        patch.setattr(metrics, "meteor_scores", meteor)
        yield Lab(tmp_path_factory.mktemp("papers"), patch)


@pytest.fixture(scope="module")
def plans(lab):
    return {name: lab.run(name, ["meteor"], seed=seeds) for name, seeds in SPACES.items()}


@pytest.fixture(scope="module")
def made(plans):
    return [exhibits(plan.results()) for plan in plans.values()]


@pytest.fixture(scope="module")
def sheets(made):
    return {name: sheet for each in made for name, sheet in each.tables.items()}


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(figures, "drawn", lambda *_: None)


def test_all_that_the_docs_list_is_built(made, sheets):
    panels = {chart.name: len(chart.panels) for each in made for chart in each.charts}
    assert panels == {"p1-figure-1": 3, "p1-figure-2": 2, "p1-figure-3": 3} | {
        "p2-figure-4": 6,
        "p2-figure-5": 6,
    }
    numbered = [f"p{paper}-table-{n + 1}" for paper, last in [(1, 8), (2, 5)] for n in range(last)]
    assert sorted(sheets) == numbered and not any(each.hints for each in made)
    page = (ROOT / "docs/papers.md").read_text()
    listed = re.findall(
        r"^\| ([\w .]+ \d{4}, \w+ \d) \|.*?\| `--space ([\w-]+)([^`]*)`", page, re.M
    )
    by_title = {each.title: each for each in described().exhibits.values()}
    assert sorted(title for title, _, _ in listed) == sorted(by_title)
    for title, space, flags in listed:
        each = by_title[title]
        assert space in each.spaces and (SHIPPED / f"{space}.yaml").exists()
        shown = {each.place(column).figure for column in each.columns}
        assert ("--metrics meteor" in flags) == ("meteor" in shown)


def test_every_published_figure_shows_beside_a_shipped_system(sheets):
    rows = (row for sheet in sheets.values() for row in sheet.rows if row.is_quoted)
    shown = Counter(str(box) for row in rows for box in row.cells[2:])
    columns = [*TESTS, "val", "test", "model"]
    lines = published.lines()
    entered = Counter(line[column] for line in lines for column in columns if line[column])
    assert entered and not entered - shown


def test_table_1_has_each_system_in_its_place_with_its_marks(plans, sheets):
    sheet = sheets["p1-table-1"]
    rows = rows_of(sheet)
    lines = csv.DictReader(io.StringIO(sheet.csv()))
    in_csv = {line["system"]: line for line in lines if line["source"] == "ours"}
    assert sheet.headings() == [("", 2), ("En-De", 4), ("En-Fr", 4)]
    assert rows["GMNMT", WU]["En-De Test2016"] == "39.8" and len(rows) == 2 * 12
    for label, keys in {
        "Transformer-Base": {"size": "base"},
        "Gated Fusion": {"fusion": "gated"},
        "RMMT": {"fusion": "rmmt", "fine_tune_bert": True},
    }.items():
        ours = scores_of(plans["systems"], TESTS[1], "bleu", pair="en-fr", **keys)
        assert float(in_csv[label]["En-Fr Test2017"]) == mean(ours) and len(ours) == 3
    assert [rows["RMMT-Static", each]["En-De #Params"] for each in ("ours", WU)] == [
        "1.1M",
        "2.9M",
    ]
    assert rows["Transformer-Base", WU]["En-De Test2016"] == "38.33"
    assert rows["RMMT-Static", WU]["En-Fr Test2017"] == "55.08††**"
    marks = {row.cells[0]: row.cells[3].marks for row in sheet.rows if not row.is_quoted}
    sure = {"Gated Fusion": "††**", "Imagination": "††", "Balanced Fusion": "‡‡"}
    assert sure.items() <= marks.items() and not marks["Transformer-Base"]
    for label in ("Doubly-ATT", "RMMT-Static", "RMMT"):  # planted with no gain
        p = float(in_csv[label]["En-De Test2016 p against Transformer-Tiny"])
        assert len(marks[label]) == (p < 0.05) + (p < 0.01)
    assert "Holm" in sheet.caption and "Java Meteor" in sheets["p1-table-6"].caption


def test_the_other_tables_hold_what_was_planted(plans, sheets):
    rows = {name: rows_of(sheet) for name, sheet in sheets.items()}
    gated = {"pair": "en-fr", "fusion": "gated"}
    shares = scores_of(plans["systems"], TESTS[2], "gate_awareness", **gated)
    assert rows["p1-table-2"]["MSCOCO", "ours"]["Visual awareness"].startswith(
        f"{mean(shares):.1%}"
    )
    (noise,), (real,) = (
        scores_of(plans["regularization"], TESTS[0], "bleu", **gated, features=each)
        for each in ("noise", "resnet")
    )
    both = [
        rows["p1-table-3"]["Gated Fusion with noise", each]["En-Fr Test2016"]
        for each in ("ours", WU)
    ]
    assert both == [f"{noise:.2f} ({noise - real:+.2f})", "61.58 (+0.13)"]
    sizes = sheets["p1-table-4"].rows
    assert [[*map(str, x.cells[2:])] for x in sizes[::2]] == [
        [f"{int(box):,}" for box in row.cells[2:]] for row in sizes[1::2]
    ]
    assert 0 < float(rows["p1-table-5"]["RMMT", "ours"]["METEOR"]) < 100
    in_csv = csv.DictReader(io.StringIO(sheets["p1-table-7"].csv()))
    meteor = next(in_csv)["En-De MSCOCO"]
    assert float(meteor) == mean(len(f"none mle {ATTACK} {n}") for n in range(1, LINES + 1))
    (decayed,) = scores_of(plans["iwslt14"], "test", "bleu", weight_decay=1e-4)
    assert rows["p1-table-8"]["with weight decay 0.0001", "ours"]["BLEU"] == f"{decayed:.2f}"
    warmed = {"pair": "en-cs", "fusion": "concat_mlp", "critic_epochs": 20}
    (reward,) = scores_of(plans["reinforcement"], "val", "reward", **warmed)
    both = [rows["p2-table-2"]["A2C, warmed critic", each] for each in ("ours", QIAN)]
    assert [each["Sentence reward cs"] for each in both] == [f"{reward:.2f}", "38.68"]
    seconds = [row["Seconds an epoch"] for row in rows["p2-table-4"].values()]
    assert seconds == ["10.00", "25.17", "20.00", "48.53", "30.00", "65.01"]


def test_the_figures_hold_what_was_planted(plans):
    def lines(name):
        figure = described().figures[name]
        plan = plans[figure.spaces[0]]
        plots, _ = figures.plots(figure, Matches(figure, StoredSystems(plan.results())))
        return {plot.title: plot.lines for plot in plots.values()}

    keys = {"pair": "en-de", "fusion": "gated", "features": "resnet"}
    assert lines("p1-figure-1")["MSCOCO"]["Gated Fusion"] == {
        decay: scores_of(plans["regularization"], TESTS[2], "bleu", **keys, weight_decay=decay)
        for decay in (0, 1e-4, 1e-3, 1e-2, 0.1)
    }
    assert lines("p2-figure-5")["Corpus BLEU, En-Cs"] == {
        "MLE": {2: [4], 3: [6]},
        "A2C": {2: [4], 3: [6]},
        "A2C, warmed critic": {2: [4], 3: [6], 4: [8]},
    }


def test_samples_are_the_papers_lines(lab, plans, sheets):
    rows = sheets["p2-table-3"].rows
    assert rows[0].cells[2] == lab.data["multi30k"].splits("fr-en")["val"].source[11]
    assert rows[5].cells[2] == r"concat_mlp a2c <b>50%</b> \input{x} 's 12"


def test_qian_et_al_stand_beside_validation(plans):
    results = plans["reinforcement"].results()
    table = Scores(results, Findings([], [], {}, [])).on_each_set()
    cells = zip(table.names, table.rows[0].cells, strict=True)
    assert [name for name, cell in cells if QIAN in str(cell)] == ["val BLEU"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"fine_tune_bert": False}, "do not apply: fine_tune_bert=False"),
        ({"corpus": "iwslt14"}, "The corpus, iwslt14, is not the paper's"),
    ],
)
def test_another_recipe_or_corpus_gets_no_published_figure(lab, tmp_path, undrawn, settings, said):
    sets = {"fusion": "rmmt", "size": "tiny", "pair": "en-de", "seed": 1} | settings
    plan = lab.run("systems", store=Store(tmp_path), **sets)
    results = plan.results()
    found = exhibits(results)
    sheet = found.tables["p1-table-1"]
    assert said in sheet.caption and not any(row.is_quoted for row in sheet.rows)
    assert not any(published.figures(plan.experiment, own.system) for own in results.systems)
    assert "p1-table-6" not in found.tables and "--metrics meteor" in found.hints[0]


def test_rows_join_from_another_space_of_the_same_recipe(lab, tmp_path, undrawn):
    def labels(**sets):
        plan = lab.run("model-size", store=Store(tmp_path), size="tiny", seed=1, **sets)
        sheet = exhibits(plan.results()).tables["p1-table-1"]
        return [row.cells[0] for row in sheet.rows if not row.is_quoted], sheet.caption

    lab.run("systems", store=Store(tmp_path), fusion="gated", size="tiny", seed=1)
    joined, caption = labels()
    assert joined == ["Transformer-Tiny", "Gated Fusion"]
    assert "Gated Fusion: from the space systems." in caption
    assert labels(max_updates=5)[0] == ["Transformer-Tiny"]


def test_a_report_without_the_data_has_the_same_table(lab, sheets):
    results = recorded_results(read_launch(lab.store.space("vatex")), lab.store)
    assert exhibits(results).tables["p1-table-5"] == sheets["p1-table-5"]


@needs("pdflatex", "pdftotext")
def test_their_latex_compiles_and_fits(sheets, tmp_path):
    (tmp_path / "paper.tex").write_text(document("", [], list(sheets.values())))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0 and not re.findall("Overfull.*|Float too large.*", log), log[-2000:]
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert all(each in text for each in ("55.08", "41,273,895", "50%", "input{x}"))
