"""Ratios, accuracy on chosen words, metrics that are commands, and other tools' score files."""

import json
import sys

import numpy as np
import pytest

from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.sentence_metrics import sentence_counts
from tests.toys import documented, write_lines

REFERENCES = ["er trägt eine mütze .", "sie läuft .", "die bank am ufer ist rot ."]
ROWS = [
    "hat | Mütze mützen | he wears a hat . | er trägt eine mütze . | 1.jpg",
    "bench | bank | the bench on the bank is red . | die bank am ufer ist rot . | 3.jpg",
    "bank | ufer | the bench on the bank is red . | die bank am ufer ist rot . | 3.jpg",
    "seal | robbe | a seal . | eine robbe aus einem anderen testsatz . | 4.jpg",
]


def printed(mmt, *arguments):
    done = mmt(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("is_raw", [False, True])
def test_ambiguous_words_count_by_row_and_as_whole_tokens(tmp_path, mmt, is_raw):
    def file(name, lines):
        raw = (line.capitalize().replace(" .", ".") for line in lines)
        return write_lines(tmp_path / name, raw if is_raw else lines)

    output = file("out.de", ["er trägt mützen .", "die bank .", "die sitzbank ist am ufer ."])
    metric = f"ambiguous:{write_lines(tmp_path / 'mlt.txt', ROWS)}"
    (found,) = printed(
        mmt, "score", "--ref", file("ref.de", REFERENCES), "--metrics", metric, output
    )
    assert found["ambiguous"] == pytest.approx(200 / 3)
    assert found["signatures"]["ambiguous"].endswith("words:3")


@pytest.mark.parametrize("rows, told", [(ROWS[3:], "skips every"), (["a | b"], "line 1 is not")])
def test_a_file_of_words_that_does_not_fit_is_refused(tmp_path, mmt, rows, told):
    reference = write_lines(tmp_path / "ref.de", REFERENCES)
    metric = f"ambiguous:{write_lines(tmp_path / 'mlt.txt', rows)}"
    done = mmt("score", "--ref", reference, "--metrics", metric, reference)
    assert done.returncode == 2 and told in done.stderr


def test_a_ratio_gets_the_interval_of_a_plain_bootstrap(tmp_path, mmt):
    random = np.random.default_rng(0)
    wanted = random.integers(0, 4, 300)
    kept = [random.binomial(wanted, share) for share in (0.7, 0.5)]

    def file(name, counts):
        return write_lines(tmp_path / name, (" ".join(["x", *"123"[:n]]) for n in counts))

    source, a, b = file("src.en", wanted), file("a.de", kept[0]), file("b.de", kept[1])
    sides = ["--source", source, "--ref", source, "--a", a, "--b", b]
    found = printed(mmt, "compare", *sides, "--metric", documented("NumbersKept", tmp_path))
    draws = random.integers(300, size=(4000, 300))
    gaps = 100 * (kept[0] - kept[1])[draws].sum(1) / wanted[draws].sum(1)
    assert found["a"] == pytest.approx(100 * kept[0].sum() / wanted.sum())
    assert [found["low"], found["high"]] == pytest.approx(np.percentile(gaps, [2.5, 97.5]), abs=0.7)


def test_colours_count_only_where_the_reference_names_them():
    metric = find_metric("colors")
    sources = ["a red and blue ball", "a green hat", "a dog"]
    references = ["ein rot-blauer ball", "ein hut", "ein roter hund"]
    counts = sentence_counts(
        metric, "en-de", sources, ["ein hellblauer ball", "x", "x"], references
    )
    assert metric.kind.of(counts.sum(0)) == 50


def test_comet_is_given_raw_text_once_for_all_outputs(tmp_path, mmt, comet, monkeypatch):
    lines = {"src.en": "a dog .", "ref.de": "der hund .", "a.de": "ein hund .", "b.de": "hund ."}
    source, reference, *outputs = (write_lines(tmp_path / n, [x]) for n, x in lines.items())
    arguments = ["score", "--source", source, "--ref", reference, *outputs, "--metrics"]
    found = printed(mmt, *arguments, "comet")
    assert [each["comet"] for each in found] == pytest.approx([9, 5])
    ((model, rows),) = comet.calls()
    assert model == "Unbabel/wmt22-comet-da"
    assert rows[0] == {"src": "a dog.", "mt": "ein hund.", "ref": "der hund.", "COMET": 0.09}

    comet.path.write_text("#!/bin/sh\necho no such model >&2; exit 3")
    assert "status 3:\nno such model" in mmt(*arguments, "comet:mine").stderr
    monkeypatch.delenv("MMT_COMET")
    assert "set MMT_COMET" in mmt(*arguments, "comet:mine").stderr


@pytest.mark.parametrize("lines, told", [("", ""), ("[1:]", "gave 2 scores for 3 sentences")])
def test_the_documented_command_prints_a_number_a_line(tmp_path, mmt, lines, told):
    script = tmp_path / "score.py"
    script.write_text(f"import sys\nfor x in list(open(sys.argv[1])){lines}: print(len(x.split()))")
    metric = documented("Bleurt", tmp_path)
    source = metric.read_text().replace("/opt/bleurt/bin/python", sys.executable)
    metric.write_text(source.replace("/opt/bleurt", str(tmp_path)))
    text = write_lines(tmp_path / "ref.de", REFERENCES)
    done = mmt("score", "--source", text, "--ref", text, text, "--metrics", metric, "--json")
    if told:
        assert done.returncode == 2 and told in done.stderr
    else:
        assert json.loads(done.stdout)[0]["BLEURT"] == pytest.approx((4 + 2 + 6) / 3)


def test_json_scores_equal_plain_ones(tmp_path, mmt):
    a, b = np.random.default_rng(0).random((2, 30)).tolist()
    plain = write_lines(tmp_path / "a.txt", map(str, a))
    comet, metricx = tmp_path / "a.json", tmp_path / "a.jsonl"
    comet.write_text(json.dumps({"a.de": [{"mt": "x", "COMET": x} for x in a]}, indent=4))
    write_lines(metricx, (json.dumps({"hypothesis": "x", "prediction": x}) for x in a))
    compare = ["compare", "--scores", "--b", write_lines(tmp_path / "b.txt", map(str, b)), "--a"]
    assert printed(mmt, *compare, comet) == printed(mmt, *compare, plain)
    lower = [printed(mmt, *compare, each, "--lower-is-better") for each in (metricx, plain)]
    assert lower[0] == lower[1]
    assert "pass --lower-is-better" in mmt(*compare, metricx).stderr
    comet.write_text(comet.read_text()[:200])
    assert "cut short" in mmt(*compare, comet).stderr


def test_wmts_xml_gives_each_translators_references(tmp_path, mmt):
    def part(side, attribute, lines):
        segments = "".join(f'<seg id="{n}">{line}</seg>' for n, line in enumerate(lines, 1))
        return f"<{side} {attribute}><p>{segments}</p></{side}>"

    first, second = (
        ["Salz &amp; Pfeffer sind da.", "Er geht heim."],
        ["Nichts.", "Er läuft nach Hause."],
    )
    source = part("src", 'lang="en"', ["Salt.", "He goes."])
    references = part("ref", 'translator="A"', first) + part("ref", 'translator="B"', second)
    xml = tmp_path / "test.xml"
    xml.write_text(
        f'<dataset><doc>{source}{references}</doc><doc testsuite="x">{source}</doc></dataset>'
    )
    output = write_lines(tmp_path / "out.de", ["Salz & Pfeffer sind da.", second[1]])
    (found,) = printed(mmt, "score", "--ref", xml, output, "--metrics", "sacrebleu")
    assert (
        found["sacrebleu"] == pytest.approx(100) and "nrefs:2" in found["signatures"]["sacrebleu"]
    )
    xml.write_text(xml.read_text()[:-20])
    assert "not whole XML" in mmt("score", "--ref", xml, output).stderr
