"""Files that carry more than their translations: what is read, what is refused, and what is not."""

import itertools
import json
import random

import pytest

from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.scoring.output_files import read_outputs
from tests.toys import ROOT, write_lines

WHO = {"A cook": "Ein Koch", "A painter": "Eine Malerin", "A clown": "Ein Clown"}
DOES = {"waits": "wartet", "laughs": "lacht", "sleeps": "schläft"}
WHERE = {"at the harbour": "am Hafen", "in the rain": "im Regen", "by the fire": "beim Feuer"}
SCENES = list(itertools.product(WHO, DOES, WHERE))
SOURCES = [f"{' '.join(scene)}." for scene in SCENES]
LINES = [f"{WHO[who]} {DOES[does]} {WHERE[where]}." for who, does, where in SCENES]


@pytest.fixture
def score(tmp_path, mmt):
    def run(references, output, *options, language="de"):
        paths = [
            write_lines(tmp_path / f"{name}.{language}", lines)
            for name, lines in {"ref": references, "hyp": output}.items()
        ]
        return mmt("score", "--metrics", "bleu", "--json", "--ref", *paths, *options)

    return run


def bleu(done):
    assert done.returncode == 0, done.stderr
    return round(json.loads(done.stdout)[0]["bleu"], 6)


def wrapped(wrapping):
    rows = enumerate(zip(SOURCES, LINES, strict=True))
    return [wrapping.format(n=n, source=source, line=line) for n, (source, line) in rows]


WRAPPINGS = [  # with what is said of it, and a pattern that takes the translation out
    ("{source}\t{line}", "a tab", r"\t(.*)"),
    ("{n} ||| {line} ||| -0.5", "a bar", r"\| (.*?) \|"),
    ("['{line}']", "square brackets", "'(.*)'"),
    ("{line} -0.{n}", "digits", "(.*) -"),
    ("„{line}“", "quotation marks", "„(.*)“"),
    ("Deutsch: {line}", "the label 'deutsch:'", ": (.*)"),
    ("assistant {line}", "the word 'assistant'", "assistant (.*)"),
    ("{line} Ich hoffe, das hilft.", "the words 'ich hoffe das'", "(.*) Ich hoffe"),
]


@pytest.mark.parametrize(("wrapping", "said", "pattern"), WRAPPINGS)
def test_what_most_outputs_carry_is_refused_until_the_user_decides(score, wrapping, said, pattern):
    output = wrapped(wrapping)
    refused = score(LINES, output)
    assert refused.returncode == 2 and f"hyp.de carry {said}" in refused.stderr
    assert repr(output[0]) in refused.stderr and not refused.stdout
    assert bleu(score(LINES, output, "--extract", pattern)) == 100
    assert bleu(score(LINES, output, "--as-is")) < 100


@pytest.mark.parametrize(("wrapping", "said", "pattern"), [WRAPPINGS[0], WRAPPINGS[-1]])
def test_references_are_checked_too(score, wrapping, said, pattern):
    refused = score(wrapped(wrapping), LINES)
    assert f"ref.de carry {said}" in refused.stderr and "--extract-ref" in refused.stderr
    assert bleu(score(wrapped(wrapping), LINES, "--extract-ref", pattern)) == 100


def test_added_text_that_differs_in_every_line_is_refused(score):
    draws = random.Random(0)
    remarks = [" ".join("".join(draws.choices("abcdefg", k=6)) for _ in range(4)) for _ in LINES]
    output = [f"{remark} {line}" for remark, line in zip(remarks, LINES, strict=True)]
    assert "far more text" in score(LINES, output).stderr


def test_a_remark_is_found_in_a_script_without_spaces(score):
    references = [
        f"一只{animal}在{place}睡觉。" for animal in "猫狗鸟" for place in ("河边", "树下")
    ]
    output = [f"{line}希望有帮助。" for line in references]
    assert "希望有帮助" in score(references, output, language="zh").stderr
    assert bleu(score(references, references, language="zh")) == 100


def test_a_pattern_that_leaves_something_is_still_checked(score):
    refused = score(LINES, wrapped("{n}\t{line} (fertig)"), "--extract", r"\t(.*)")
    assert "carry brackets" in refused.stderr
    assert "one group" in score(LINES, LINES, "--extract", "a.*b").stderr
    assert "nor a pattern" in score(LINES, LINES, "--extract", "(a").stderr


def test_json_lines_are_read_by_their_field(score):
    def rows(field):
        reasoned = [f"<think>\nEasy.\n</think>\n{line}" for line in LINES]
        pairs = zip(reasoned, reversed(LINES), strict=True)
        return [json.dumps({field: output, "label": label}) for output, label in pairs]

    assert bleu(score(LINES, rows("predict"))) == 100
    assert bleu(score(rows("predict"), LINES[::-1])) == 100  # as references, by their label
    assert "fields of JSON" in score(LINES, rows("output")).stderr
    assert bleu(score(LINES, rows("output"), "--extract", "output")) == 100
    nested = [json.dumps({"translation": {"de": line}}) for line in LINES]
    assert bleu(score(LINES, nested, "--extract", "translation.de")) == 100
    assert "fields of JSON" in score(nested, nested).stderr
    cut_short = [*rows("predict")[:-1], '{"predict": "Ein']
    assert "line 27: it is no whole JSON" in score(LINES, cut_short).stderr


@pytest.mark.parametrize(
    "output",
    [
        ["Ein Hund bellt laut."] * len(LINES),
        ["Ein Mann in einem" + " Mann in einem" * 20 + "."] * len(LINES),
        ["Xqzzy 77 ( vrrpt glmmb wuxx " * 5] * len(LINES),
        [f"{line[:-1]} <unk> <unk> <unk>." for line in LINES],
        [line if n % 3 else f"{line} (Nummer {n})" for n, line in enumerate(LINES)],
        SOURCES,
    ],
    ids=["one sentence", "a loop", "babble", "unknown words", "a few remarks", "the source"],
)
def test_a_poor_output_gets_its_poor_score(score, output):
    assert bleu(score(LINES, output)) < 100


def test_real_outputs_are_not_refused(real_data):
    tokenized = real_data / "multi30k/data/task1/tok"
    published = sorted((real_data / "system-outputs").iterdir())[:1]
    ours = sorted(ROOT.glob("docs/reproduction/*/test_2016_flickr.txt"))
    for split, paths in {"val": published, "test_2016_flickr": ours}.items():
        reference = next(tokenized.glob(f"{split}.lc.norm.tok.de*"))
        outputs = read_outputs([reference], paths).systems
        assert paths and [output.lines for output in outputs] == list(map(read_lines, paths))


HINDI = ["बच्ची पुस्तक पढ़ रही है।", "एक पक्षी वृक्ष पर बैठा है।", "दो मित्र रास्ते में चल रहे हैं।"]


def as_moses_writes(lines, virama="्"):
    return [line.replace("।", " ।").replace(virama, f" {virama} ") for line in lines]


def test_spaces_around_the_danda_and_the_virama_change_no_score(score):
    forms = HINDI, [line.replace("।", " ।") for line in HINDI], as_moses_writes(HINDI)
    for references, output in itertools.permutations(forms, 2):
        assert bleu(score(references, output, language="hi")) == 100


def test_spaced_viramas_are_refused_where_words_end_in_one(tmp_path):
    tamil = ["ஒரு நாய் பூங்காவில் ஓடுகிறது."]
    reference = write_lines(tmp_path / "ref.ta", tamil)
    output = write_lines(tmp_path / "hyp.ta", as_moses_writes(tamil, "்"))
    with pytest.raises(InputError, match="ends of its words are lost"):
        read_outputs([reference], [output])
