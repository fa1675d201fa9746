"""`mmt audit` on another toolkit's files."""

import html
import json
import re

import numpy as np
import pytest
import sacrebleu

from grid.analysis.fixed_systems.rule import CountsByImage, judge
from mmt.data.text import read_lines
from mmt.scoring.bootstrap import Runs
from mmt.scoring.metrics import bleu_of, mean_of
from mmt.scoring.significance import Scale
from mmt.scoring.verdict import WRONG, Dependence
from tests.toys import command, write_lines


def audited(mmt, *arguments):
    done = mmt("audit", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_published_outputs_get_the_interval_of_an_independent_bootstrap(real_data, mmt):
    reference = next((real_data / "multi30k/data/task1/tok").glob("val.lc.norm.tok.de*"))
    right, *wrong = sorted((real_data / "system-outputs").iterdir())
    scorer = sacrebleu.BLEU(tokenize="none", force=True, references=[read_lines(reference)])
    draws = np.random.default_rng(7).integers(1014, size=(1500, 1014))

    def resampled(path):
        counts = np.array(scorer._extract_corpus_statistics(read_lines(path), None))
        sums = (counts[rows].sum(0).tolist() for rows in draws)
        return np.array([scorer._compute_score_from_stats(each).score for each in sums])

    gaps = resampled(right) - np.mean(list(map(resampled, wrong)), axis=0)
    found = audited(mmt, "--ref", reference, "--right", right, "--wrong", *wrong)
    dependence = found["dependence"]
    expected = np.percentile(gaps, [2.5, 97.5])
    assert [dependence["low"], dependence["high"]] == pytest.approx(expected, abs=0.05)
    assert dependence["runs"] == [1, 1] and "seed" not in found["sentence"]
    assert found["gain"] == "incomplete" and "no text-only" in found["sentence"]


def blind_outputs(random, runs, shuffles, sampled, sentences=200):
    """BLEU's counts of a system that ignores its image. A share of its outputs is drawn afresh."""
    lengths, ease = random.integers(6, 20, sentences), random.beta(4, 3, sentences)
    totals = lengths[:, None] - np.arange(4)

    def output(*shape):
        quality = np.clip(ease + random.normal(0, 0.15, (*shape, sentences)), 0, 1)
        matches = random.binomial(totals, quality[..., None] ** np.arange(1, 5))
        rest = np.broadcast_to(np.c_[totals, lengths, lengths], (*shape, sentences, 6))
        return np.concatenate([matches, rest], axis=-1)

    is_drawn = random.random((runs, 1 + shuffles, sentences, 1)) < sampled
    every = np.where(is_drawn, output(runs, 1 + shuffles), output(runs, 1))
    return every[:, :1], every[:, 1:], bleu_of


def judged(right, wrong, statistic):
    measured = CountsByImage(
        Scale("score", 0.5), Runs(right, statistic), {WRONG: Runs(wrong, statistic)}
    )
    return judge([measured]).verdict


def share_said_to_depend(repeats, *system):
    random = np.random.default_rng(0)
    verdicts = (judged(*blind_outputs(random, *system)) for _ in range(repeats))
    return np.mean([verdict.dependence == Dependence.DEPENDS for verdict in verdicts])


@pytest.mark.parametrize(
    "repeats, system",  # its runs, its shuffles, and the share of its outputs that is sampled
    [
        (10, (1, 5, 0)),
        (200, (1, 2, 1)),
        *(
            pytest.param(1000, system, marks=pytest.mark.slow)
            for system in [(1, 5, 0), (1, 5, 1), (1, 1, 0.1), (3, 2, 1)]
        ),
    ],
)
def test_a_blind_system_is_seldom_said_to_depend_on_its_image(repeats, system):
    share = share_said_to_depend(repeats, *system)
    assert share <= 0.07 and (share > 0) == (system[2] > 0)


@pytest.fixture
def scores(tmp_path):
    """Writes a file of sentences' scores, each run with a level of its own."""
    random = np.random.default_rng(0)
    ease = random.normal(0, 1, 300)

    def write(name, level):
        return write_lines(tmp_path / name, ease + level + random.normal(0, 0.1, 300))

    return write


def test_shuffles_are_averaged_within_their_run_and_never_counted_as_seeds(scores, mmt):
    right = [scores(f"right{run}", run) for run in range(3)]
    wrong = [scores(f"wrong{run}{n}", run - 0.1 * n) for run in range(3) for n in (1, 2)]
    found = audited(mmt, "--scores", "--right", *right, "--wrong", *wrong)["dependence"]
    assert found["runs"] == [3, 3] and found["paired"] and found["says"] == Dependence.DEPENDS
    assert found["difference"] == pytest.approx(0.15, abs=0.02)
    told = mmt("audit", "--scores", "--right", *right, "--wrong", *wrong[:-1]).stderr
    assert "same number of shuffles for each of the 3 runs" in told


def test_shuffles_that_are_listed_under_the_wrong_run_are_noticed(tmp_path, mmt):
    runs = np.random.default_rng(0).random((2, 40))
    right = [write_lines(tmp_path / f"run{n}", each) for n, each in enumerate(runs)]
    wrong = [
        write_lines(tmp_path / f"wrong{shuffle}-run{n}", [0] * 8 + list(each[8:]))
        for shuffle in (1, 2)
        for n, each in enumerate(runs)
    ]
    told = mmt("audit", "--scores", "--right", *right, "--wrong", *wrong).stderr
    assert "File 2 of --wrong stands as a shuffle of run 1, but is far more like run 2" in told
    assert audited(mmt, "--scores", "--right", *right, "--wrong", *wrong[::2], *wrong[1::2])


@pytest.mark.parametrize(
    "wrong, text_only, gain",
    [(-1, -1, "better_with_image"), (-1, 1, "loses"), (-1, 0, "no_gain"), (0, -1, "no_gain")],
)
def test_the_right_image_must_beat_wrong_ones_and_none(scores, mmt, wrong, text_only, gain):
    files = ["--right", scores("a", 0), "--wrong", scores("b", wrong)]
    files += ["--text-only", scores("c", text_only), "--scores", "--margin", 0.1]
    found = audited(mmt, *files)
    assert found["gain"] == gain and "gains from it" not in found["sentence"]
    assert "these trained models only" in found["sentence"]
    if gain == "better_with_image":
        assert audited(mmt, *files, "--lower-is-better")["gain"] == "loses"
        assert "does not show" in " ".join(mmt("audit", *files).stdout.split())


def test_a_sentence_that_failed_is_left_out_of_both_sides():
    right = np.array([[[[1.0, 1]] * 6 + [[100, 1]] * 4]])
    wrong = right.copy()
    wrong[:, :, 6:] = 0
    verdict = judged(right, wrong, mean_of)
    assert verdict.cost.difference == 0 and "4 of 10 sentences failed" in verdict.sentence
    wrong[:, :, 4:] = 0
    assert judged(right, wrong, mean_of).cost is None


@pytest.mark.parametrize(
    ("spoiled", "gain"),
    [
        ("ein blauer ball liegt dort bei {row} .", "better_with_image"),
        ("ein roter ball liegt dort bei {row} . das bild passt nicht .", "incomplete"),
        ("ich sehe kein foto .", "incomplete"),
        ("", "incomplete"),
    ],
)
def test_remarks_and_failures_in_files_make_no_gain(tmp_path, mmt, spoiled, gain):
    lines = [f"ein roter ball liegt dort bei {row} ." for row in range(45)]
    others = [line if row % 3 else spoiled.format(row=row) for row, line in enumerate(lines)]
    texts = {"--ref": lines, "--right": lines, "--wrong": others, "--text-only": others}
    arguments = ["--out", tmp_path]
    for flag, text in texts.items():
        arguments += [flag, write_lines(tmp_path / f"{flag[2:]}.de", text)]
    found = audited(mmt, *arguments)
    assert found["gain"] == gain and (found["dependence"] is None) == (gain == "incomplete")


def test_deranged_lists_and_features_agree_and_no_line_keeps_its_image(tmp_path, mmt):
    names = [f"photo {row // 2}.jpg#{row % 2}" for row in range(12)]
    np.save(tmp_path / "f.npy", np.repeat(np.arange(6, dtype=np.float16), 2 * 3).reshape(12, 3))
    features = ["--features", tmp_path / "f.npy"]
    listed = ["--image-list", write_lines(tmp_path / "test.txt", names)]
    for folder, given in {"both": features + listed, "features": features}.items():
        audited(mmt, "--write-wrong", tmp_path / folder, *given, "--shuffles", 2)
        copies = [np.load(path) for path in sorted(tmp_path.glob(f"{folder}/wrong-*/f.npy"))]
        assert len(copies) == 2 and not np.array_equal(*copies) and copies[0].dtype == np.float16
        for rows in (copy[:, 0] for copy in copies):
            assert (rows != np.arange(12) // 2).all() and (rows[::2] == rows[1::2]).all()
    photos = [int(line[6]) for line in read_lines(tmp_path / "both/wrong-1/test.txt")]
    assert photos == np.load(tmp_path / "both/wrong-1/f.npy")[:, 0].tolist()


def test_commute_is_judged_by_outputs(real_data, tmp_path, mmt):
    correct, incorrect = (real_data / f"commute/en-de/{n}.de" for n in ("correct", "incorrect"))
    lines = read_lines(correct)
    blind = write_lines(tmp_path / "blind.de", (lines[row // 2 * 2] for row in range(len(lines))))
    found = [
        audited(mmt, "--ref", correct, "--incorrect", incorrect, "--right", outputs)
        for outputs in (correct, blind)
    ]
    assert found[0]["accuracy"] > 99 and found[1]["accuracy"] == pytest.approx(50, abs=1)
    assert found[1]["high"] - found[1]["low"] < 3  # rows drawn singly would give 11


def test_files_need_no_torch(tmp_path):
    texts = [write_lines(tmp_path / name, ["a b c d", f"b c d {name}"]) for name in "abc"]
    check = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    check += "from mmt.cli import main; main()"
    done = command(
        "-c", check, "audit", "--ref", texts[0], "--right", texts[1], "--wrong", texts[2]
    )
    assert done.returncode == 0 and "torch" not in done.stdout.split()


@pytest.mark.parametrize(
    "arguments, told",
    [
        ("--right a --wrong b", "need --ref"),
        ("--ref a --right b", "--right and --wrong"),
        ("--ref a --right b --wrong c c", "twice"),
        ("--ref a --right b --wrong c --margin inf", "finite number"),
        ("--ref a --right b --wrong short", "Line counts differ"),
        ("--ref a --right b --wrong c --prompt x", "--prompt cannot be used with translations"),
        ("--ref a --right b --wrong c --data d", "--data cannot be used"),
        ("a.py --right b", "--right cannot be used with SYSTEM"),
        ("--write-wrong out --features a", "no whole .npy file"),
        ("http://me:secret@127.0.0.1/v1 --data .", "no key in it"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, mmt, arguments, told):
    monkeypatch.chdir(tmp_path)
    for name, count in {"a": 3, "b": 3, "c": 3, "short": 2}.items():
        write_lines(tmp_path / name, ["ein hund ."] * count)
    done = mmt("audit", *arguments.split())
    assert done.returncode == 2 and told in done.stderr and "secret" not in done.stderr


def test_its_report_shows_what_wrong_images_changed_as_text(tmp_path, mmt):
    lines = [f"ein <b>roter</b> ball nummer {row} liegt da" for row in range(20)]
    changed = [line.replace("roter", "blauer") for line in lines[:3]] + lines[3:]
    right, wrong = write_lines(tmp_path / "right", lines), write_lines(tmp_path / "wrong", changed)
    sides = ["--ref", write_lines(tmp_path / "ref", lines), "--right", right, "--wrong", wrong]
    found = audited(mmt, *sides, "--out", tmp_path / "out")
    (report,) = tmp_path.glob("out/spaces/*/report.html")
    page = report.read_text()
    assert found["report"] == str(report) and found["sentence"] in html.unescape(page)
    shown = json.loads(re.search('id="changed-sentences">(.*?)</script>', page)[1])
    assert set(changed[:3]) <= set(shown["texts"]) and "<b>roter" not in page
    assert audited(mmt, *sides, "--out", tmp_path / "out", "--metric", "chrf") != found
    assert report.read_text() == page
