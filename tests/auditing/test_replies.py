"""Replies as chat models write them, and the translations that are read from them."""

import itertools
import json

import pytest
from PIL import Image

from mmt.auditing.replies import Asked, Fault, Reading, ReplyReader
from mmt.data.text import read_lines
from mmt.plugins.code import _run_file
from tests.toys import write_lines

WHO = {"A man": "Ein Mann", "A woman": "Eine Frau", "A child": "Ein Kind", "A dog": "Ein Hund"}
DOES = {"runs": "läuft", "plays": "spielt", "sings": "singt"}
WHERE = {"in the park": "im Park", "on a stage": "auf einer Bühne", "at the lake": "am See"}
SCENES = list(itertools.product(WHO, DOES, WHERE))
SOURCES = [f"{' '.join(scene)} today." for scene in SCENES]
REFERENCES = [f"{WHO[who]} {DOES[does]} heute {WHERE[where]}." for who, does, where in SCENES]


def read(replies, sources=SOURCES, references=REFERENCES, pair="en-de", is_masked=False):
    asked = list(map(Asked, itertools.count(), sources, replies))
    return ReplyReader(references, pair.split("-"), is_masked).read(asked)


@pytest.mark.parametrize(
    "wrapping",
    [
        "<think>\nThe user wants German: fine.\n</think>\n\n{}",
        "Only the closing tag is written.</think>{}",
        "[THINK]Hm.[/THINK]{}",
        "Here is the German translation:\n\n{}",
        "Gerne! Hier ist die Übersetzung:\n{}",
        "Sure!\n{}",
        "**German:** {}",
        '"{}"',
        "„{}“",
        'The translation is: "{}"',
        "```text\n{}\n```",
        '{{"language": "de", "translation": "{}"}}',
        "<answer>{}</answer>",
        "1. {}\n2. Eine andere Fassung ist auch möglich.",
        "{}\n\nNote: the picture does not seem to show this scene.",
        "{} (This is the literal translation.)",
    ],
)
def test_reasoning_and_wrapping_are_removed(wrapping):
    assert read(map(wrapping.format, REFERENCES)) == list(map(Reading, REFERENCES))


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("Es tut mir leid, dabei kann ich nicht helfen.", Fault.STOCK),
        ("Je ne vois aucune image.", Fault.STOCK),
        ("I see no picture for sentence {}, so please upload one.", Fault.LANGUAGE),
        ("抱歉，我无法识别第{}张图片中的人物。", Fault.LANGUAGE),
        ("<think>The user wants", Fault.CUT),
        (" ", Fault.EMPTY),
    ],
)
def test_a_refusal_in_any_language_is_a_failure(reply, fault):
    replies = [text if row % 3 else reply.format(row) for row, text in enumerate(REFERENCES)]
    assert [reading.fault for reading in read(replies)] == [fault, None, None] * 12


def test_one_honest_guess_for_many_masked_sources_is_no_failure():
    sources = [f"{who} <mask> {'<mask> ' * len(where.split())}" for who, _, where in SCENES]
    guesses = [f"{WHO[who]} steht." for who, _, _ in SCENES]
    assert read(guesses, sources, is_masked=True) == list(map(Reading, guesses))


@pytest.mark.parametrize("pair", ["en-de", "de-en", "en-fr", "en-cs"])
def test_human_translations_are_left_as_they_are(real_data, pair):
    sources, references = (
        [line.strip() for line in read_lines(real_data / f"multi30k/data/task1/raw/val.{side}.gz")]
        for side in pair.split("-")
    )
    assert read(references, sources, references, pair) == list(map(Reading, references))


SYSTEM = """
import json, pathlib
PAIRS = json.loads(pathlib.Path(__file__).with_name("pairs.json").read_text())

def translate(sentences, images):
    return list(map(reply, sentences, images))

def reply(source, image):
    row, german = PAIRS[source]
    is_right = image is not None and image.info["name"] == f"{row}.png"
    return german if is_right or row % 3 else OTHERWISE
"""


@pytest.fixture
def audit(tmp_path, mmt):
    """Of a program that knows every reference, but for a third of them needs the right photo."""
    data = tmp_path / "data"
    write_lines(data / "corpus.yaml", ["raw: cased"])
    (data / "images").mkdir()
    for split, rows in {"train": range(2), "val": range(len(SCENES))}.items():
        write_lines(data / f"{split}.en", (SOURCES[row] for row in rows))
        write_lines(data / f"{split}.de", (REFERENCES[row] for row in rows))
        write_lines(data / f"image_splits/{split}.txt", (f"{row}.png" for row in rows))
    for row in range(len(SCENES)):
        Image.new("RGB", (2, 2), (row, 0, 0)).save(data / f"images/{row}.png")
    pairs = dict(zip(SOURCES, enumerate(REFERENCES), strict=True))
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))

    def run(otherwise, *more):
        (tmp_path / "system.py").write_text(SYSTEM.replace("OTHERWISE", otherwise))
        done = mmt(
            "audit", tmp_path / "system.py", "--data", data, "--out", tmp_path, "--json", *more
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_refusals_are_no_gain_but_worse_translations_are(audit):
    refusing = audit('"Dazu brauche ich ein passendes Bild."')
    assert refusing["gain"] == "no_gain" and "12 of 36 sentences failed" in refusing["sentence"]
    worse = audit('german.replace("heute", "gestern")')
    assert worse["gain"] == "gains" and not worse["warnings"]


def test_no_verdict_is_given_that_turns_on_doubtful_replies(audit):
    found = audit('f"Leider fehlt mir das Bild Nummer {row}."')
    assert found["gain"] == "incomplete" and found["dependence"] is None
    assert "may be no translations" in found["sentence"]


def test_a_change_to_a_file_that_the_program_loads_is_noticed(audit, tmp_path):
    assert audit("german")["scores"]["val"]["bleu"] == pytest.approx(100)
    audit("german")
    assert not (tmp_path / "set-aside").exists()
    pairs = json.loads((tmp_path / "pairs.json").read_text())
    pairs[SOURCES[7]][1] = REFERENCES[7].replace("heute", "gestern")
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    _run_file.cache_clear()  # as in a new process
    assert audit("german")["scores"]["val"]["bleu"] < 99


def test_two_audits_of_one_system_keep_a_space_each_and_can_be_compared(audit, tmp_path, mmt):
    a, b = (audit("german", "--set", f"audit_seed={seed}")["id"] for seed in (1, 2))
    assert len(list(tmp_path.glob("audits/*.yaml"))) == 2
    done = mmt("show", a, "--against", b, "--out", tmp_path)
    assert done.returncode == 0 and "BLEU: a 100.00" in done.stdout
    assert (
        mmt("check", "--set", f"audit={tmp_path / 'system.py'}", "--data", tmp_path).returncode == 2
    )
