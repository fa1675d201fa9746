"""A chat server of the test's own, on loopback, that does what real ones do to their clients."""

import base64
import io
import json
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from mmt.auditing import server as client
from mmt.auditing.options import AuditConfig
from mmt.auditing.repeating import ROUND
from mmt.auditing.replies import Fault
from mmt.auditing.server_protocol import key_variable
from mmt.errors import InputError
from tests.auditing.conftest import seeing
from tests.sweeps import Sweep, wait_until

KEY, VARIABLE = "sk-test-0123456789", "MMT_KEY_127_0_0_1"
CALLS = 12 * 5  # with one shuffle: right, wrong, blank, noise and none
ONE_SHUFFLE = ["--set", "audit_shuffles=1"]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else json.dumps(body).encode())

    def do_GET(self):
        self.send(200, {"data": [{"id": "painter"}]})

    def do_POST(self):
        asked, server = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
            self.server,
        )
        *pictures, text = asked["messages"][0]["content"]
        urls = [each["image_url"]["url"].partition(",")[2] for each in pictures]
        with server.lock:
            server.arrivals.append(time.monotonic())
            mishap = server.mishap(len(server.arrivals), text["text"], asked)
            server.paths.add(self.path)
        header, key = ("api-key", KEY) if "?" in self.path else ("Authorization", f"Bearer {KEY}")
        if self.headers[header] != key:
            return self.send(401, f"Wrong key: {self.headers['Authorization']}")
        if mishap == "hang":
            return server.released.wait(60)
        if mishap == "drop":
            return None
        if isinstance(mishap, tuple):
            return self.send(*mishap[:2], **dict(mishap[2:]))
        photo = next((Image.open(io.BytesIO(base64.b64decode(url))) for url in urls), None)
        server.answered[text["text"], *urls] += 1
        message = {"content": seeing(text["text"], photo)} | (mishap or {})
        message["content"] = message["content"] and server.wrap(message["content"], photo)
        choice = {"message": message, "finish_reason": message.pop("finish_reason", "stop")}
        return self.send(200, {"choices": [choice]})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(VARIABLE, KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "FIRST_WAIT", 0.005)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.lock, made.released = threading.Lock(), threading.Event()
        made.arrivals, made.answered, made.mishap = [], Counter(), lambda *_: None
        made.wrap, made.paths = lambda reply, photo: reply, set()
        made.address = f"http://127.0.0.1:{made.server_port}/v1"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.released.set()
        made.shutdown()


@pytest.fixture
def audit(server, painted, tmp_path, mmt):
    arguments = ["audit", server.address, "--data", painted, "--out", tmp_path, "--json"]
    return lambda *more: mmt(*arguments, *ONE_SHUFFLE, *more)


def test_it_says_what_it_will_cost_and_repeats_only_a_few_calls(server, audit, tmp_path):
    assert json.loads(audit("--dry-run").stdout) == {"calls": CALLS} and not server.arrivals
    done = audit()
    found = json.loads(done.stdout)
    assert f"painter: {CALLS} calls to make" in done.stderr and len(server.arrivals) == CALLS
    assert found["scores"]["test"]["bleu"] == pytest.approx(100)
    assert found["gain"] == "better_with_image" and found["dependence"]["metric"] == "bleu"
    assert any(
        "Translate this English sentence into German" in asked[0] for asked in server.answered
    )
    assert any("The dog test0 is like that." in asked[0] for asked in server.answered)

    again = json.loads(audit("--set", "parallel_calls=1").stdout)
    assert again | {"report": found["report"]} == found  # other keys make another space
    assert json.loads(audit("--set", "audit_splits=test").stdout)["id"] != found["id"]
    assert len(server.arrivals) == CALLS + 2 * ROUND
    assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    audit("--prompt", "Say in German: {source}")
    assert len(server.arrivals) == 2 * CALLS + 2 * ROUND


def test_an_interrupted_audit_loses_no_answer_whatever_the_server_does(
    server, audit, painted, tmp_path
):
    faults = {2: (429, "slow down"), 5: (500, "oops"), 9: "drop", 12: (200, ""), 14: "hang"}
    server.mishap = lambda n, *_: faults.get(n, "hang" if n > 30 else None)
    command = [sys.executable, "-m", "mmt", "audit", server.address, "--data", painted]
    command += ["--out", tmp_path, *ONE_SHUFFLE, "--set", "call_seconds=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as killed:
        wait_until(lambda: len(server.arrivals) > 34 or killed.poll())
        killed.send_signal(signal.SIGKILL)
    assert len(server.answered) == 30 - len(faults)
    (answers,) = tmp_path.glob("stages/*/answers.jsonl")
    answers.write_text(answers.read_text() + '\n{"format": 1, "call": "ab')

    last = len(server.arrivals) + ROUND + 10
    server.mishap = lambda n, *_: (503, "down") if n > last else None
    failed = audit()
    assert failed.returncode == 2 and "keeps failing (503 down)" in failed.stderr
    server.mishap = lambda *_: None
    assert json.loads(audit().stdout)["scores"]["test"]["bleu"] == pytest.approx(100)
    assert len(server.answered) == CALLS and server.answered.total() == CALLS + 2 * ROUND


def test_it_waits_as_long_as_it_is_told_to(server, audit):
    server.mishap = lambda n, *_: (429, "", ("Retry_After", "1")) if n == 3 else None
    assert audit("--set", "parallel_calls=1", "--set", "audit_splits=val").returncode == 0
    assert server.arrivals[3] - server.arrivals[2] >= 1
    server.arrivals.clear()
    server.mishap = lambda *_: None
    assert audit("--set", "calls_a_minute=3000").returncode == 0
    assert server.arrivals[-1] - server.arrivals[0] >= 0.01 * len(server.arrivals)


def test_failed_calls_are_counted_and_not_scored(server, audit):
    replies = {
        "test0": {"content": "Der Hund", "finish_reason": "content_filter: RECITATION"},
        "test1": {"content": None, "refusal": "No."},
        "test2": (200, {"choices": [{"finish_reason": "content_filter"}]}),
        "test3": (400, '{"error": {"code": "invalid_prompt"}}'),
    }
    server.mishap = lambda _, text, __: next((v for k, v in replies.items() if k in text), None)
    found = json.loads(audit().stdout)
    assert found["scores"]["test"]["failed_calls"] == 4 * 5
    assert "4 of 12 sentences failed" in found["sentence"]
    scored = [each["a"] for each in found["comparisons"]] + [found["scores"]["test"]["chrf"]]
    assert scored == pytest.approx([100] * len(scored))
    assert (
        "5 were rejected" in found["warnings"][0] and "10 were not finished" in found["warnings"][0]
    )


def chat(finish_reason, content="Der Hund"):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


@pytest.fixture
def ask(server):
    """Asks for one translation, from a client that has made no call yet."""
    keys = {"audit": server.address, "served_model": "painter"}
    system = client.ChatServer(AuditConfig.of(keys))
    system.start(None)
    return lambda photo=None: system.translate(["The dog is like that."], [photo])[0]


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (200, chat("error"), Fault.UNFINISHED),
        (200, chat("tool_calls"), Fault.UNFINISHED),
        (200, chat(None), Fault.UNFINISHED),
        (200, {"choices": []}, Fault.UNFINISHED),
        (200, chat("MAX_TOKENS"), Fault.CUT),
        (400, "Could not finish: max_tokens or model output limit was reached.", Fault.CUT),
        (403, "Your input was flagged.", Fault.REJECTED),
        (200, {"error": {"code": 403, "message": "Flagged."}}, Fault.REJECTED),
    ],
)
def test_a_reply_that_did_not_finish_is_one_failure(server, ask, status, body, fault):
    def blocks_photos(_, __, asked):
        return (status, body) if len(asked["messages"][0]["content"]) > 1 else None

    server.mishap, photo = blocks_photos, Image.new("RGB", (2, 2))
    assert ask(photo).fault is fault  # as the very first call
    assert ask() == "Der Hund da ist sehr grau."
    assert ask(photo).fault is fault


@pytest.mark.parametrize(
    "passing",
    [(520, ""), (524, "A timeout"), (200, {"error": {"code": 502}}), (200, {"error": "Busy."})],
)
def test_a_passing_fault_is_tried_again(server, ask, passing):
    server.mishap = lambda n, *_: passing if n < 3 else (200, chat("STOP"))
    assert ask() == "Der Hund" and len(server.arrivals) == 3


def test_a_server_that_forbids_everything_stops_the_audit(server, ask):
    server.mishap = lambda *_: (403, "No access.")
    with pytest.raises(InputError, match=VARIABLE):
        ask()


def test_a_server_that_only_refuses_is_not_asked_further(server, audit):
    server.mishap = lambda *_: {"content": "I am sorry, but I cannot help you with that."}
    done = audit()
    assert done.returncode == 2 and "I am sorry" in done.stderr and len(server.arrivals) == 8


def test_cut_replies_are_failures_and_when_all_are_the_rest_is_not_asked(server, audit):
    cut = {"content": "Der", "finish_reason": "length"}
    server.mishap = lambda *_: cut
    done = audit()
    assert done.returncode == 2 and "reply_tokens" in done.stderr and len(server.arrivals) == 8
    server.mishap = lambda _, text, __: cut if "dog" in text else None
    found = json.loads(audit().stdout)
    assert found["scores"]["test"]["bleu"] == pytest.approx(100)
    assert (
        "3 of 12 sentences failed" in found["sentence"] and "reply_tokens" in found["warnings"][0]
    )


def test_a_server_that_starts_to_reject_everything_stops_the_audit(server, audit):
    server.mishap = lambda n, *_: (400, "No credit is left.") if n > 20 else None
    done = audit("--set", "parallel_calls=1")
    assert done.returncode == 2 and "No credit" in done.stderr
    assert "No credit" in audit().stderr
    server.mishap = lambda *_: None
    assert not json.loads(audit().stdout)["scores"]["test"]["failed_calls"]


def test_another_model_under_the_same_name_is_refused(server, audit):
    assert json.loads(audit().stdout)["gain"] == "better_with_image"
    server.wrap = lambda reply, _: f"{reply.rpartition(' ')[0]} grau."
    done = audit()
    assert done.returncode == 2 and "model has changed" in done.stderr
    assert json.loads(audit("--rerun").stdout)["dependence"]["says"] == "ignores the image"


def test_a_server_that_samples_is_not_taken_to_have_changed(server, audit):
    draws = random.Random(0)
    server.wrap = lambda reply, _: reply.replace("sehr", draws.choice(["sehr", "ganz", "recht"]))
    first, again = (json.loads(audit("--set", "parallel_calls=1").stdout) for _ in range(2))
    assert first == again


def test_openais_key_goes_only_to_openai(server, audit, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv(VARIABLE)
    done = audit()
    assert "Wrong key: None" in done.stderr and VARIABLE in done.stderr
    assert key_variable("https://api.openai.com/v1") == "OPENAI_API_KEY"
    alike = [
        "http://api.openai.com/v1",
        "https://api.openai.com.example/v1",
        "https://api-openai.com",
    ]
    assert len({"OPENAI_API_KEY", *map(key_variable, alike)}) == 4


def test_a_model_that_takes_other_settings_gets_them(server, audit):
    def complaint(_, __, asked):
        if "max_tokens" in asked:
            return 400, "Use 'max_completion_tokens' instead."
        return (400, "'temperature' does not support 0") if "temperature" in asked else None

    server.mishap = complaint
    assert "takes no temperature" in audit().stderr and len(server.answered) == CALLS


def test_a_wrong_key_is_named_and_not_stored(server, audit, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "sk-wrong-key")
    done = audit()
    assert done.returncode == 2 and "401" in done.stderr and VARIABLE in done.stderr
    (failure,) = tmp_path.glob("trials/*/failure.json")
    assert "sk-wrong" not in done.stderr + failure.read_text()


def test_a_space_says_what_it_will_cost(server, painted, tmp_path, mmt_grid):
    cell = {"audit": server.address, "served_model": "painter", "audit_shuffles": 1}
    sweep = Sweep(tmp_path, painted, products=cell, fixed={}, seeds=[1, 2, 3])
    done = mmt_grid(*sweep.arguments, "--dry-run")
    assert f"painter will make {CALLS} calls" in done.stderr and "1 cells" in done.stderr
    assert not server.arrivals


def test_further_fields_are_sent_and_other_ones_are_asked_afresh(server, audit):
    bodies = []
    server.mishap = lambda _, __, asked: bodies.append(asked)
    fields = 'request_fields={"reasoning_effort": "low", "temperature": null}'
    assert audit("--set", fields).returncode == 0
    assert all(body["reasoning_effort"] == "low" and "temperature" not in body for body in bodies)
    assert json.loads(audit("--dry-run").stdout) == {"calls": CALLS}
    assert audit("--set", "request_fields=[1]").returncode == 2


def test_azures_query_is_kept_and_any_other_is_refused(server, painted, tmp_path, mmt):
    def audit(query):
        keys = ["--set", "served_model=painter", *ONE_SHUFFLE]
        return mmt("audit", server.address + query, "--data", painted, "--out", tmp_path, *keys)

    refused = audit("?key=secret")
    assert refused.returncode == 2 and "secret" not in refused.stderr and not server.arrivals
    assert audit("?api-version=2024-06-01").returncode == 0
    assert server.paths == {"/v1/chat/completions?api-version=2024-06-01"}
