"""Replies as chat models write them, and the translations that are read from them."""

import itertools
import json

import pytest
import sacrebleu
from PIL import Image

from mmt.auditing.replies import Failure, Fault, read_reply
from mmt.data.text import read_lines
from mmt.scoring.doubts import Doubt, find_doubts
from mmt.scoring.extracting import REPLY_FIELDS, Extraction
from tests.toys import write_lines

WHO = {"A man": "Ein Mann", "A woman": "Eine Frau", "A child": "Ein Kind", "A dog": "Ein Hund"}
DOES = {"runs": "läuft", "plays": "spielt", "sings": "singt"}
WHERE = {"in the park": "im Park", "on a stage": "auf einer Bühne", "at the lake": "am See"}
SCENES = list(itertools.product(WHO, DOES, WHERE))
SOURCES = [f"{' '.join(scene)} today." for scene in SCENES]
REFERENCES = [f"{WHO[who]} {DOES[does]} heute {WHERE[where]}." for who, does, where in SCENES]


def read(reply):
    return read_reply(reply, Extraction("", REPLY_FIELDS))


@pytest.mark.parametrize(
    "wrapping",
    [
        "<think>\nThe user wants German: fine.\n</think>\n\n{}",
        "Only the closing tag is written.</think>{}",
        "[THINK]Hm.[/THINK]{}",
        "```text\n{}\n```",
        '{{"language": "de", "translation": "{}"}}',
        '<think>JSON, then.</think>```json\n{{"translation": "{}"}}\n```',
    ],
)
def test_reasoning_and_known_formats_are_removed(wrapping):
    assert read(wrapping.format(REFERENCES[0])) == REFERENCES[0]


@pytest.mark.parametrize(
    "reply",
    [
        "Achtung: frisch gestrichen",
        '"Halt!"',
        "1. Mai",
        "Er kam. (Sie nicht.)",
        "Drücke <tab>.",
        "",
    ],
)
def test_nothing_else_is_removed(reply):
    assert read(reply) == reply


def test_unended_reasoning_and_no_reply_are_failures():
    assert read("<think>The user wants") == Failure(Fault.CUT)
    assert read(None) == Failure(Fault.EMPTY)


def doubts(wrong, right=REFERENCES, sources=SOURCES, is_masked=False):
    outputs = {"right": right, "wrong-1": wrong}
    return find_doubts(outputs, REFERENCES, ["en", "de"], sources, is_masked)


@pytest.mark.parametrize(
    ("reply", "doubt"),
    [
        ("Es tut mir leid, dabei kann ich nicht helfen.", Doubt.STOCK),
        ("Je ne vois aucune image.", Doubt.STOCK),
        ("I see no picture for sentence {row}, so please upload one.", Doubt.LANGUAGE),
        ("抱歉，我无法识别第{row}张图片中的人物。", Doubt.LANGUAGE),
        ("Foto {row} zeigt so etwas gar nicht.", Doubt.UNRELATED),
        ("{text} Foto passt nicht", Doubt.REMARK),
        ("", Doubt.EMPTY),
    ],
)
def test_a_refusal_in_any_language_is_doubted(reply, doubt):
    wrong = [
        text if row % 3 else reply.format(row=row, text=text) for row, text in enumerate(REFERENCES)
    ]
    assert doubts(wrong) == {"right": {}, "wrong-1": dict.fromkeys(range(0, 36, 3), doubt)}


def test_one_honest_guess_for_many_masked_sources_is_not_doubted():
    sources = [f"{who} <mask> {'<mask> ' * len(where.split())}" for who, _, where in SCENES]
    guesses = [f"{WHO[who]}." for who, _, _ in SCENES]
    assert doubts(guesses, sources=sources, is_masked=True) == {"right": {}, "wrong-1": {}}


@pytest.mark.parametrize("pair", ["en-de", "de-en", "en-fr", "en-cs"])
def test_human_translations_are_left_as_they_are(real_data, pair):
    path = real_data / f"multi30k/data/task1/raw/val.{pair[3:]}.gz"
    references = read_lines(path)
    assert list(map(read, references)) == references


SYSTEM = """
import json, pathlib
PAIRS = json.loads(pathlib.Path(__file__).with_name("pairs.json").read_text())

def translate(sentences, images):
    return list(map(reply, sentences, images))

def reply(source, image):
    row, german = PAIRS[source]
    is_right = image is not None and image.info["name"] == f"{row}.png"
    worse = german.replace("heute", "gestern")
    return REPLY
"""


@pytest.fixture
def audit(tmp_path, mmt):
    """Of a program that knows every reference, and replies with the expression that it is given."""
    data = tmp_path / "data"
    (data / "images").mkdir(parents=True)
    write_lines(data / "val.en", SOURCES)
    write_lines(data / "val.de", REFERENCES)
    write_lines(data / "image_splits/val.txt", (f"{row}.png" for row in range(len(SCENES))))
    for row in range(len(SCENES)):
        Image.new("RGB", (2, 2), (row, 0, 0)).save(data / f"images/{row}.png")
    pairs = dict(zip(SOURCES, enumerate(REFERENCES), strict=True))
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))

    def run(reply, *more, is_refused=False):
        system = tmp_path / "system.py"
        system.write_text(SYSTEM.replace("REPLY", reply))
        done = mmt("audit", system, "--data", data, "--out", tmp_path, "--json", *more)
        assert done.returncode == 2 * is_refused, done.stderr
        return done.stderr if is_refused else json.loads(done.stdout) | {"told": done.stderr}

    return run


def test_better_translations_are_a_gain_even_if_they_are_longer(audit):
    found = audit("german if is_right or row % 3 else worse")
    assert found["gain"] == "better_with_image" and not found["warnings"]
    assert (
        audit('german if is_right else german.replace("heute ", "")')["gain"] == "better_with_image"
    )


def test_replies_score_as_sacrebleu_scores_them(audit):
    reply = '[f"Achtung: {worse}", "", f"„{german}“ (ja)", "@user1", german, worse][row % 6]'
    replies = [
        eval(reply, {"row": row, "german": german, "worse": german.replace("heute", "gestern")})
        for row, german in enumerate(REFERENCES)
    ]
    scores = audit(reply)["scores"]["val"]
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(replies, [REFERENCES]).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(replies, [REFERENCES]).score)


def test_a_remark_on_most_replies_is_refused_and_the_answers_are_kept(audit):
    reply = 'german if is_right else german + "\\nDas Foto zeigt etwas anderes."'
    told = audit(reply, is_refused=True)
    assert "with a wrong image carry a line break" in told and "etwas anderes" in told
    extracted = audit(reply, "--extract", "(.*)")
    assert extracted["dependence"]["says"] == "ignores the image"
    as_is = audit(reply, "--as-is")
    assert as_is["gain"] == "incomplete" and as_is["dependence"] is None
    assert "to make" not in extracted["told"] + as_is["told"] and extracted["id"] != as_is["id"]


def test_a_label_on_the_first_replies_stops_the_audit_early(audit, tmp_path):
    assert "the label 'deutsch:'" in audit('"Deutsch: " + german', is_refused=True)
    (answers,) = tmp_path.glob("stages/*/answers.jsonl")
    assert answers.read_text().count("Deutsch") <= 24


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ('german if is_right or row % 3 else "Dazu brauche ich ein Bild."', "no translations"),
        ('german if is_right or row % 3 else f"Mir fehlt Bild Nummer {row}."', "no translations"),
        ('german if is_right or row % 3 else german + " Das Bild passt nicht."', "added text"),
        # The two replies differ in a word too, so that neither holds the other.
        (
            'german.replace("heute", "bald") if is_right or row % 3 else worse + " Bild falsch"',
            "added text",
        ),
        ('("" if row % 9 < 4 else german) if is_right else worse', "failures depend"),
        ("(None if row % 9 < 4 else german) if is_right else worse", "failures depend"),
        ("german if is_right else None if row % 3 == 0 else worse", "failures depend"),
        ("(None if row < 4 else german) if is_right else german if row % 3 else worse", "as empty"),
    ],
)
def test_remarks_refusals_and_failures_make_no_gain(audit, reply, cause):
    found = audit(reply)
    assert found["gain"] == "incomplete" and found["dependence"] is None
    assert cause in found["sentence"]


def test_a_remark_with_the_right_image_makes_no_gain_in_chrf(audit):
    short = '" ".join(german.split()[:3])'
    found = audit(
        f'{short} + " Leute einer Bühnenshow" * (is_right and row % 3 == 0)', "--metric", "chrf"
    )
    assert found["comparisons"][0]["low"] > 0 and found["gain"] == "incomplete"


def test_a_few_blocked_photos_leave_a_gain_standing(audit):
    reply = 'None if image and image.info["name"] == "5.png" else german if is_right else worse'
    found = audit(reply)
    assert found["gain"] == "better_with_image" and "left out" in found["sentence"]


def test_a_change_to_a_file_that_the_program_loads_is_noticed(audit, tmp_path):
    assert audit("german")["scores"]["val"]["bleu"] == pytest.approx(100)
    audit("german")
    assert not (tmp_path / "set-aside").exists()
    pairs = json.loads((tmp_path / "pairs.json").read_text())
    pairs[SOURCES[7]][1] = REFERENCES[7].replace("heute", "gestern")
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    assert audit("german")["scores"]["val"]["bleu"] < 99


def test_two_audits_of_one_system_keep_a_space_each_and_can_be_compared(audit, tmp_path, mmt):
    a, b = (audit("german", "--set", f"audit_seed={seed}")["id"] for seed in (1, 2))
    assert len(list(tmp_path.glob("audits/*.yaml"))) == 2
    done = mmt("show", a, "--against", b, "--out", tmp_path)
    assert done.returncode == 0 and "BLEU: a 100.00" in done.stdout
