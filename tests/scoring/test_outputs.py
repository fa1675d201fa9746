"""Other toolkits' files in `mmt score` and `mmt compare`, against sacreBLEU."""

import html
import json

import numpy as np
import pytest
import sacrebleu

from mmt.data.text import read_lines
from mmt.data.tokenizing import detokenize
from tests.data.distributed import pairs
from tests.toys import ROOT, write_lines

LINES = [german for _, german in pairs("train")]
RAW = [line.replace(" .", ".").title() for line in LINES]
THEIRS = {"sacrebleu": sacrebleu.BLEU, "chrf": sacrebleu.CHRF, "ter": sacrebleu.TER}


@pytest.fixture
def files(tmp_path):
    return lambda **texts: [write_lines(tmp_path / f"{n}.de", lines) for n, lines in texts.items()]


@pytest.fixture
def scored(files, mmt):
    def score(references, output, *options):
        reference, path = files(ref=references, hyp=output)
        done = mmt("score", "--ref", reference, path, "--json", *options)
        return json.loads(done.stdout)[0], done.stderr

    return score


def without(lines, place):
    return [" ".join(np.delete(line.split(), (place + n) % 4)) for n, line in enumerate(lines)]


@pytest.mark.parametrize("name", THEIRS)
def test_several_references_count_in_any_metric(files, mmt, name):
    texts = {"r1": without(RAW, 0), "r2": RAW[:12] + RAW[:12], "a": without(RAW, 1), "b": RAW}
    first, second, a, b = files(**texts)
    expected = [
        THEIRS[name]().corpus_score(texts[n], [texts["r1"], texts["r2"]]).score for n in "ab"
    ]
    done = mmt("score", "--ref", first, "--ref", second, a, b, "--metrics", name, "--json")
    assert [each[name] for each in json.loads(done.stdout)] == pytest.approx(expected)
    done = mmt("compare", "--ref", first, second, "--a", a, "--b", b, "--metric", name, "--json")
    found = json.loads(done.stdout)
    assert [found["a"], found["b"]] == pytest.approx(expected) and "nrefs:2" in found["signature"]
    assert found["verdict"] == "worse"  # in TER too, where it is the higher


def test_a_metric_of_the_users_own_reads_the_source(files, mmt, tmp_path):
    code = """from mmt.scoring.sentence_metrics import SentenceMetric
class Gap(SentenceMetric):
    def scores(self, sources, hypotheses, references):
        return [len(a.split()) - len(b.split()) for a, b in zip(sources, hypotheses)]"""
    reference, output = files(ref=LINES, hyp=without(LINES, 0))
    arguments = ["score", "--ref", reference, output, "--json", "--metrics"]
    arguments.append(write_lines(tmp_path / "gap.py", [code]))
    assert json.loads(mmt(*arguments, "--source", reference).stdout)[0]["Gap"] == 1
    assert "pass --source" in mmt(*arguments).stderr


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ([line.replace("er ", "e@@ r ") for line in LINES], "unbpe"),
        ([f"▁{line[:-2].replace(' ', ' ▁')} ." for line in LINES], "unspm"),
        ([line.replace("er ", "e￭ r ") for line in LINES], "unjoiner"),
        ([f"<pad> {line}</s><pad>" for line in LINES], "untag"),
        ([f"</s>deu_Latn {line}" for line in LINES], "untag"),
        ([f"__de__ {line}<|im_end|>" for line in RAW], "untag.lc.norm.tok"),
        ([f"S-{n}\tx\nH-{n}\t-0.2\t{LINES[n]}" for n in reversed(range(24))], "H- lines"),
    ],
)
def test_a_toolkits_perfect_output_scores_100(scored, output, said):
    found, messages = scored(LINES, output)
    assert found["bleu"] == pytest.approx(100) and not found["warnings"]
    assert said in messages + found["signatures"]["bleu"]


def test_a_skipped_sentence_of_fairseq_is_refused(files, mmt):
    reference, output = files(ref=LINES[:2], hyp=["H-0\t-1\ta", "H-2\t-1\tb"])
    assert "lacks H-1" in mmt("score", "--ref", reference, output).stderr


def test_outputs_get_the_references_case_and_tokens_or_are_refused(scored, files, mmt):
    lowered = [line.lower() for line in RAW]
    refused = mmt("score", "--ref", *files(ref=RAW, hyp=lowered))
    assert refused.returncode == 2 and "--lowercase" in refused.stderr
    found, messages = scored(RAW, lowered, "--lowercase")
    assert found["sacrebleu"] == pytest.approx(100) and not messages
    assert "case:lc" in found["signatures"]["sacrebleu"]
    found, messages = scored(LINES, RAW)
    assert found["bleu"] == pytest.approx(100) and not messages
    assert found["signatures"]["bleu"].endswith("|hyp:lc.norm.tok")
    found, _ = scored(LINES, RAW, "--no-normalize")
    assert found["bleu"] < 20 and "too low" in found["warnings"][0]


def test_a_good_raw_output_beats_a_bad_tokenised_one(files, mmt):
    bad = [line.replace("der ", "die ") for line in LINES]
    reference, a, b = files(ref=LINES, a=RAW, b=bad)
    found = json.loads(mmt("compare", "--ref", reference, "--a", a, "--b", b, "--json").stdout)
    assert found["verdict"] == "better" and found["a"] == pytest.approx(100)


FRENCH = [
    "l&apos; enfant tient un t-shirt &quot; neuf &quot; .",
    "c&apos; est le chien d&apos; un homme &amp; d&apos; une femme .",
]
UNESCAPED = [html.unescape(line) for line in FRENCH]


@pytest.mark.parametrize(
    ("references", "output", "steps"),
    [
        (FRENCH, UNESCAPED, "esc"),
        (UNESCAPED, FRENCH, "unesc"),
        (FRENCH, [line.replace("-", " @-@ ") for line in FRENCH], "unhyphen"),
        (
            FRENCH,
            ['L’enfant tient un t-shirt "neuf".', "C'est le chien d'un homme & d'une femme."],
            "lc.norm.tok",
        ),
    ],
)
def test_escapes_follow_the_references_in_a_file_of_no_known_language(
    tmp_path, mmt, references, output, steps
):
    paths = write_lines(tmp_path / "ref.txt", references), write_lines(tmp_path / "o.txt", output)
    (found,) = json.loads(mmt("score", "--json", "--ref", *paths).stdout)
    assert [found[name] for name in ("bleu", "chrf", "ter")] == pytest.approx([100, 100, 0])
    assert found["signatures"]["chrf"].endswith(f"|hyp:{steps}")


def test_references_that_fairseq_could_not_read_are_refused(files, mmt):
    (log,) = files(log=["T-0\tein <<unk>> .", "H-0\t-1\tein hund ."])
    done = mmt("score", "--ref", log, log)
    assert done.returncode == 2 and "<<unk>> in 1 line" in done.stderr


@pytest.mark.parametrize("language", ["de", "fr"])
def test_multi30ks_raw_text_scores_as_its_own_tokenised_text(real_data, mmt, language):
    task = real_data / "multi30k/data/task1"
    paths = task / f"tok/val.lc.norm.tok.{language}", task / f"raw/val.{language}.gz"
    (found,) = json.loads(mmt("score", "--json", "--metrics", "bleu", "--ref", *paths).stdout)
    assert found["bleu"] > 99.5


def test_thai_is_scored_by_characters(scored):
    references, output = ["แมวสีดำนอนอยู่บนเก้าอี้ไม้"], ["แมวสีขาวนอนอยู่บนเก้าอี้ไม้"]
    expected = sacrebleu.corpus_bleu(output, [references], tokenize="char").score
    found, _ = scored(references, output)
    assert found["bleu"] == pytest.approx(expected) and 0 < found["ter"] < 20


def test_a_blank_reference_is_scored_and_warned_of(scored):
    found, messages = scored([*LINES[:3], "", *LINES], [*LINES[:3], "", *LINES])
    assert found["bleu"] == pytest.approx(100) and "line 4" in messages


def test_systems_in_one_file_of_comet_are_seeds(files, mmt):
    values = np.random.default_rng(0).random((2, 3, 30))
    lines = [
        [f"s{s}\tSegment {n}\tscore: {v[s, n]}" for n in range(30) for s in range(3)]
        for v in values
    ]
    a, b = files(a=lines[0], b=lines[1])
    apart = files(**{f"s{n}": row for n, row in enumerate(values.reshape(6, 30))})
    together = mmt("compare", "--scores", "--a", a, "--b", b).stdout
    assert "a - b" in together
    assert together == mmt("compare", "--scores", "--a", *apart[:3], "--b", *apart[3:]).stdout


def test_a_signature_reproduces_its_score_with_the_real_references(real_data, scored):
    output = read_lines(ROOT / "docs/reproduction/lstm/test_2016_flickr.txt")
    real = read_lines(real_data / "multi30k/data/task1/raw/test_2016_flickr.de.gz")
    found, _ = scored(real, output, "--lowercase", "--metrics", "sacrebleu")
    signed = dict(part.split(":") for part in found["signatures"]["sacrebleu"].split("|"))
    assert signed["hyp"] == "detok" and "ref" not in signed
    metric = sacrebleu.BLEU(lowercase=signed["case"] == "lc", tokenize=signed["tok"])
    expected = metric.corpus_score([detokenize(line, "de") for line in output], [real])
    assert found["sacrebleu"] == pytest.approx(expected.score) and expected.score > 30
