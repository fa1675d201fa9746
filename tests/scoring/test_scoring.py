"""`mmt score` and `mmt compare`, against sacreBLEU's own scores and a plain bootstrap."""

import json
import random
import unicodedata

import nltk
import numpy as np
import pytest
import sacrebleu

from mmt.data.text import read_lines
from mmt.scoring import metrics
from tests.toys import command, text_file, write_lines


@pytest.fixture
def files(large_world, tmp_path):
    """References, and outputs that have lost about this percentage of their words."""
    references, generator = read_lines(text_file(large_world, "test", "de")), random.Random(0)

    def output(name, lost):
        kept = ([w for w in r.split()[:-1] if generator.random() > lost / 100] for r in references)
        return write_lines(tmp_path / name, [" ".join([*words, "."]) for words in kept])

    return write_lines(tmp_path / "ref.de", references), output


def test_scores_equal_sacrebleus_own(files, mmt):
    reference, output = files
    (found,) = json.loads(mmt("score", "--ref", reference, output("a", 15), "--json").stdout)
    ours, theirs = read_lines(reference.with_name("a")), [read_lines(reference)]
    bleu = sacrebleu.corpus_bleu(ours, theirs, tokenize="none", smooth_method="none", force=True)
    raw = [[line.replace(" .", ".") for line in side] for side in (ours, *theirs)]
    assert found["bleu"] == pytest.approx(bleu.score)
    assert found["sacrebleu"] == pytest.approx(sacrebleu.corpus_bleu(raw[0], raw[1:]).score)
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(ours, theirs).score)
    assert found["ter"] == pytest.approx(sacrebleu.corpus_ter(ours, theirs).score)
    assert "tok:none" in found["signatures"]["bleu"] and len(set(found["signatures"].values())) == 4
    assert metrics.bleu_of(metrics.bleu_counts(ours, *theirs).sum(0)) == pytest.approx(bleu.score)


def test_chinese_is_not_scored_by_its_spaces(tmp_path, mmt):
    reference = write_lines(tmp_path / "ref.txt", ["一个男人在公园里跑步。"])
    output = write_lines(tmp_path / "out.txt", ["一个 女人 在 公园 里 跑步 。"])
    (found,) = json.loads(mmt("score", "--ref", reference, output, "--json").stdout)
    expected = sacrebleu.corpus_bleu(read_lines(output), [read_lines(reference)], tokenize="zh")
    assert found["bleu"] == pytest.approx(expected.score) and found["bleu"] > 50


def test_tokenised_output_against_raw_references_is_detokenised(files, tmp_path, mmt):
    reference, output = files
    raw = write_lines(tmp_path / "raw.de", [r.replace(" .", ".") for r in read_lines(reference)])
    done = mmt("score", "--ref", raw, output("a", 0), output("b", 5), "--json")
    assert json.loads(done.stdout)[0]["bleu"] == pytest.approx(100) and not done.stderr
    assert json.loads(done.stdout)[0]["sacrebleu"] == pytest.approx(100)


def test_meteor_is_itself_or_a_clear_message(tmp_path, mmt):
    reference = write_lines(tmp_path / "ref.en", ["the cat sat on the mat"])
    output = write_lines(tmp_path / "out.en", ["the cat was sat on the mat"])
    done = mmt("score", "--ref", reference, output, "--metrics", "meteor", "--json")
    try:
        nltk.corpus.wordnet.ensure_loaded()
    except LookupError:
        assert done.returncode == 2 and "nltk.downloader wordnet" in done.stderr
        return
    (found,) = json.loads(done.stdout)
    assert "mean of sentences" in found["signatures"]["meteor"]
    chunks = range(2, 5)  # NLTK aligns the two `the` greedily
    means = [100 * (6 / 7) / (0.9 * 6 / 7 + 0.1) * (1 - 0.5 * (n / 6) ** 3) for n in chunks]
    assert any(found["meteor"] == pytest.approx(mean) for mean in means)


def test_meteor_counts_characters_where_no_spaces_part_the_words():
    found = metrics.meteor(["歌手 看见"], ["歌 手看见 蝙蝠"], "zh")
    recall = 4 / 6  # all four characters match, as one chunk
    assert found.value == pytest.approx(100 * recall / (0.9 + 0.1 * recall) * (1 - 0.5 / 4**3))
    assert "tok:char" in found.signature


def test_unequal_and_empty_files_are_refused(files, tmp_path, mmt):
    reference, _ = files
    short, empty = write_lines(tmp_path / "short", ["a"] * 7), write_lines(tmp_path / "empty", [])
    for path, message in {short: f"{reference} has 200, {short} has 7", empty: "is empty"}.items():
        score = mmt("score", "--ref", reference, path)
        compare = mmt("compare", "--ref", reference, "--a", path, "--b", path)
        assert all(d.returncode == 2 and message in d.stderr for d in (score, compare))


def compared(mmt, *arguments):
    return json.loads(mmt("compare", *arguments, "--json").stdout)


def test_verdicts_on_files(files, mmt):
    reference, output = files
    good, bad = ([output(f"{lost}-{n}", lost) for n in range(3)] for lost in (10, 25))
    assert compared(mmt, "--ref", reference, "--a", *good, "--b", *bad)["verdict"] == "better"
    assert compared(mmt, "--ref", reference, "--a", *bad, "--b", *good[:2])["verdict"] == "worse"
    same = compared(mmt, "--ref", reference, "--a", good[0], "--b", good[0])
    assert (same["p"], same["difference"], same["verdict"]) == (1, 0, "equivalent")
    assert "these two models only" in same["note"]
    assert compared(mmt, "--ref", reference, "--a", *good, "--b", *good)["p"] == 1
    ordered, turned = (
        compared(mmt, "--ref", reference, "--a", *good, "--b", *side) for side in (bad, bad[::-1])
    )
    assert ordered["low"] == pytest.approx(turned["low"])  # seeds are not paired


def test_sentence_scores_such_as_comets(tmp_path, mmt):
    values = np.random.default_rng(0).normal(0.8, 0.05, (2, 400)) + np.array([[0.02], [0]])
    comet = [f"a.txt\tSegment {n}\tscore: {value}" for n, value in enumerate(values[0])]
    a = write_lines(tmp_path / "a", [*comet, "a.txt\tscore: 0.82"])
    found = compared(mmt, "--scores", "--a", a, "--b", write_lines(tmp_path / "b", values[1]))
    gaps = values[0] - values[1]
    assert found["difference"] == pytest.approx(gaps.mean()) and found["verdict"] == "better"
    assert found["high"] - found["low"] == pytest.approx(2 * 1.966 * gaps.std() / 20, rel=0.06)
    write_lines(tmp_path / "b", ["0,5"] * 400)
    assert "line 1: '0,5'" in mmt("compare", "--scores", "--a", a, "--b", tmp_path / "b").stderr


def test_single_seed_intervals_agree_with_a_plain_paired_bootstrap(real_data, mmt):
    reference = real_data / "multi30k/data/task1/tok/val.lc.norm.tok.de"
    right, *shuffled = sorted((real_data / "system-outputs").iterdir())
    scorer = sacrebleu.BLEU(tokenize="none", force=True, references=[read_lines(reference)])
    draws = np.random.default_rng(7).integers(1014, size=(1500, 1014))

    def resampled(path):
        counts = np.array(scorer._extract_corpus_statistics(read_lines(path), None))
        sums = (counts[rows].sum(0).tolist() for rows in draws)
        return np.array([scorer._compute_score_from_stats(each).score for each in sums])

    for other in shuffled:
        found = compared(mmt, "--ref", reference, "--a", right, "--b", other)
        expected = np.percentile(resampled(right) - resampled(other), [2.5, 97.5])
        assert [found["low"], found["high"]] == pytest.approx(expected, abs=0.07)


def test_scoring_comparing_and_help_import_nothing_heavy(files):
    reference, output = files
    a = output("a", 5)
    for arguments in (
        ["score", "--ref", reference, a],
        ["compare", "--ref", reference, "--a", a, "--b", a],
        ["--help"],
    ):
        done = command("-X", "importtime", "-m", "mmt", *arguments)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "typer" in imported
        assert not imported & {"torch", "ray", "mlflow", "transformers"}


def test_decomposed_accents_match_composed_ones(tmp_path, mmt):
    line = "ein müder bär schläft im grünen ."
    reference = write_lines(tmp_path / "ref.de", [line])
    output = write_lines(tmp_path / "output", [unicodedata.normalize("NFD", line)])
    (found,) = json.loads(mmt("score", "--ref", reference, output, "--json").stdout)
    assert found["bleu"] == pytest.approx(100)
