"""An audit's stored answers: noticing that the system has changed, and losing none of them."""

import random
import shutil
from types import SimpleNamespace

import pytest

from mmt import api
from mmt.auditing.answers import Answers, Call
from mmt.auditing.repeating import ENOUGH, ROUND, has_changed
from tests.auditing.conftest import painted  # noqa: F401
from tests.toys import ROOT


class Numbering:
    """A system whose reply to each number is `reply(number)`. It counts its calls."""

    batch, parallel = 50, 1
    options = SimpleNamespace(label="numbering", audit="numbering")

    def __init__(self, reply, is_paid=False):
        self.reply, self.is_paid, self.calls = reply, is_paid, 0

    def translate(self, sources, images):
        self.calls += len(sources)
        return [self.reply(int(source)) for source in sources]


def steady(number):
    return f"Das ist Nummer {number}."


def stored(folder, reply, count):
    answers, calls = Answers(folder), [Call(str(number), None) for number in range(count)]
    answers.ask(Numbering(reply), calls)
    return answers, calls


@pytest.mark.parametrize("is_paid", [False, True])
def test_a_change_in_one_answer_of_a_hundred_is_noticed(tmp_path, is_paid):
    answers, calls = stored(tmp_path, steady, 5000)
    noticed = 0
    for seed in range(40):
        changed = set(random.Random(seed).sample(range(5000), 50))
        system = Numbering(lambda n, changed=changed: steady(-n if n in changed else n), is_paid)
        noticed += has_changed(system, answers, calls)
    assert noticed >= 38
    assert not has_changed(same := Numbering(steady, is_paid), answers, calls)
    assert same.calls == ENOUGH


@pytest.mark.parametrize(("count", "repeated"), [(100, ROUND), (1000, 4 * ROUND)])
def test_a_small_audit_pays_again_for_only_a_few_calls(tmp_path, count, repeated):
    server = Numbering(steady, is_paid=True)
    assert not has_changed(server, *stored(tmp_path, steady, count))
    assert server.calls == repeated


@pytest.mark.parametrize("is_paid", [False, True])
def test_a_system_that_samples_is_told_from_one_that_has_changed(tmp_path, is_paid):
    draws = random.Random(1)

    def sampling(number):
        return f"{steady(number)} {draws.choice(['Ja', 'Ja', 'Ja', 'Gut'])}"

    answers, calls = stored(tmp_path, sampling, 600)
    assert not any(has_changed(Numbering(sampling, is_paid), answers, calls) for _ in range(5))
    assert has_changed(Numbering(lambda n: f"Nun {sampling(n)}", is_paid), answers, calls)


PROGRAM = f"""
import sys
from pathlib import Path
sys.path.append({str(ROOT)!r})
from tests.auditing.conftest import seeing

def translate(sentences, images):
    if Path(__file__).with_name("down").exists():
        raise ConnectionError("The server is down.")
    return list(map(seeing, sentences, images))
"""


@pytest.fixture
def audit(tmp_path, mmt):
    (tmp_path / "remote.py").write_text(PROGRAM)
    start = ["audit", tmp_path / "remote.py", "--out", tmp_path / "out", "--json"]
    return lambda data, *more: mmt(*start, "--data", data, "--set", "audit_shuffles=1", *more)


def test_stored_answers_stand_on_request_while_the_system_is_down(painted, tmp_path, audit):  # noqa: F811
    first = audit(painted)
    (tmp_path / "down").touch()
    stopped = audit(painted)
    assert stopped.returncode == 2 and "--reuse" in stopped.stderr
    assert audit(painted, "--reuse").stdout == first.stdout


def test_rerun_and_prune_leave_the_answers_of_another_corpus(painted, tmp_path, audit):  # noqa: F811
    other, out = shutil.copytree(painted, tmp_path / "other"), tmp_path / "out"
    for path in other.glob("data/task1/*/*.en"):
        path.write_text(path.read_text().replace("like that", "like this"))
    assert audit(painted).returncode == audit(other, "--limit", "4").returncode == 0
    assert "calls to make" in audit(other, "--limit", "4", "--rerun").stderr

    api.prune(out, yes=True)
    assert "to make" not in audit(painted).stderr
    (kept,) = out.glob("set-aside/*/stages/*/answers.jsonl")
    assert not list(out.glob("set-aside/*/trials/*"))
    api.prune(out, [kept.parents[2].name], yes=True)
    assert not kept.exists() and list(out.glob("stages/*/answers.jsonl"))
