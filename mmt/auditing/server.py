"""A chat server that speaks OpenAI's protocol."""

import base64
import io
import json
import os
import re
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from PIL import Image
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from mmt.auditing.replies import Failure, Fault, Reply
from mmt.auditing.system import Chatting
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.console import say, say_once

OPENAI = "https://api.openai.com/"
TRIES, FIRST_WAIT, LONGEST_WAIT = 7, 0.5, 600
TOLD_TO_WAIT = 0.25  # of a try: a server that limits is working
PASSING = (408, 409, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529)
FORBIDDEN = 403  # a blocked photo, or a wrong key
REJECTING = (400, FORBIDDEN, 413, 422)  # of one request, or of all
BAD_GATEWAY = 502
# Values of `finish_reason`, in lower case. OpenAI's come first, and then other servers' spellings.
FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
CUT = ("length", "max_tokens", "model_length")
OUT_OF_TOKENS = "model output limit was reached"  # OpenAI says so with status 400
HARMLESS_SENTENCE = "A dog runs."
LONGEST_SIDE = 2048  # in pixels; servers shrink larger photos, or refuse them


class ChatServer(Chatting):
    is_paid = True
    version = None  # its keys are all that is known of it

    def start(self, hardware: Hardware) -> None:
        self.parallel, self._stopped = self.options.parallel_calls, threading.Event()
        self._pacing, self._next_call = threading.Lock(), 0.0
        self._accepted: dict[str, Any] | None = None  # the last request that was answered
        self._settings = {"temperature": 0, "max_tokens": self.options.reply_tokens}
        self._fields = json.loads(self.options.request_fields or "{}")

    def stop(self) -> None:
        self._stopped.set()

    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        (source,), (photo,) = sources, images
        request = self._request_for(source, photo)
        response = self._ask(request)
        status = _status(response)
        if status == 400 and OUT_OF_TOKENS in response.text:
            return [Failure(Fault.CUT)]
        if status in REJECTING:
            self._check_others_are_accepted(status)
            return [Failure(Fault.REJECTED, f"{status} {_text(response)}")]
        reply = self._reply_in(_checked(response, self.options.audit))
        self._accepted = request
        return [reply]

    def _request_for(self, source: str, photo: Image.Image | None) -> dict[str, Any]:
        content = [{"type": "image_url", "image_url": {"url": _inline(photo)}}] if photo else []
        content.append({"type": "text", "text": self.prompt(source)})
        return {"messages": [{"role": "user", "content": content}]}

    def _check_others_are_accepted(self, status: int) -> None:
        """Stop the audit if the server rejects every request, and not just the last one."""
        control = self._accepted
        if control is None and status == FORBIDDEN:
            # The blocked photo may be the first of all, or the only one that is left to ask.
            control = self._request_for(HARMLESS_SENTENCE, None)
        if control:
            _checked(self._ask(control), self.options.audit)

    def _reply_in(self, response: requests.Response) -> Reply:
        """Return the reply's text if the server says that it finished, and else the failure."""
        try:
            choices = response.json()["choices"]
            choice = choices[0] if choices else {}  # a blocked photo may leave no choice
            message = choice.get("message") or {}
            text = message.get("content")
            if isinstance(text, list):
                text = " ".join(part.get("text", "") for part in text)
            reason = str(choice.get("finish_reason")).lower()
            if reason in CUT:
                return Failure(Fault.CUT)
            if reason not in FINISHED:
                return Failure(Fault.UNFINISHED, f"finish_reason: {reason}")
            return None if message.get("refusal") or text is None else text.strip()
        except (ValueError, LookupError, TypeError, AttributeError):
            said = _text(response)
            raise InputError(f"{self.options.audit} gave no chat reply: {said}") from None

    def _ask(self, messages: dict[str, Any]) -> requests.Response:
        address, tried = _endpoint(self.options.audit, "chat/completions"), 0.0
        while True:
            self._wait_for_turn()
            settings, wait = self._settings, FIRST_WAIT * 2**tried
            fields = {k: v for k, v in (settings | self._fields).items() if v is not None}
            body = {"model": self.options.served_model} | fields | messages
            try:
                reply = _request("POST", address, self.options.call_seconds, json=body)
            except requests.RequestException as error:
                cause = "no reply in time" if "timed out" in str(error) else "no connection"
                tried += 1
            else:
                status = _status(reply)
                if status == 400 and self._adapt(settings, reply.text):
                    continue
                if status not in PASSING:
                    return reply
                cause, told = f"{status} {_text(reply)}", _retry_after(reply)
                tried, wait = tried + (1 if told is None else TOLD_TO_WAIT), told or wait
            if tried >= TRIES or wait > LONGEST_WAIT:
                raise InputError(
                    f"{self.options.audit} keeps failing ({cause}). Every answer so far is kept, "
                    "so run the same command again later."
                )
            if wait > 5:
                say(f"{self.options.audit}: {cause}. Waiting {wait:.0f} s.")
            with self._pacing:  # every thread waits, since the limit is on them all
                self._next_call = max(self._next_call, time.monotonic() + wait)

    def _adapt(self, sent: dict[str, Any], complaint: str) -> bool:
        """Some models take neither of the two usual settings."""
        changed = dict(sent)
        if "max_completion_tokens" in complaint and "max_tokens" in sent:
            changed["max_completion_tokens"] = changed.pop("max_tokens")
        elif "temperature" in complaint and changed.pop("temperature", None) is not None:
            say_once(f"{self.options.served_model} takes no temperature, so it may sample.")
        if changed != sent:
            self._settings = changed
        return changed != sent

    def _wait_for_turn(self) -> None:
        while not self._stopped.is_set():
            with self._pacing:
                if (wait := self._next_call - time.monotonic()) <= 0:
                    limit = self.options.calls_a_minute
                    self._next_call = time.monotonic() + (60 / limit if limit else 0)
                    return
            self._stopped.wait(wait)
        raise InputError("The audit was stopped.")


def only_model(address: str) -> str:
    """The name of the model, where the server has just one."""
    try:
        listed = _checked(_request("GET", _endpoint(address, "models"), 30), address).json()["data"]
        names = [str(model["id"]) for model in listed]
    except (ValueError, LookupError, TypeError, requests.RequestException):
        raise InputError(f"{address} lists no models. Check it, or set served_model.") from None
    if len(names) != 1:
        raise InputError(f"Choose with --set served_model=NAME among: {', '.join(names[:20])}.")
    return names[0]


def _endpoint(address: str, path: str) -> str:
    base, mark, query = address.partition("?")
    return f"{base}/{path}{mark}{query}"


def key_variable(address: str) -> str:
    """The environment variable whose key goes to this address. Each host has its own."""
    if f"{address}/".lower().startswith(OPENAI):
        return "OPENAI_API_KEY"
    host = (urlsplit(address).hostname or "").replace("-", "__")
    return f"MMT_KEY_{re.sub('[^A-Z0-9]', '_', host.upper())}"


def _key(address: str) -> str:
    key = os.environ.get(key_variable(address), "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{key_variable(address)} has a character that no key has.")
    return key


def _request(method: str, address: str, seconds: float, **body: Any) -> requests.Response:
    """A redirection could take the photos elsewhere, so none is followed."""
    key = _key(address)
    is_azure_key = "?api-version=" in address and not key.startswith("eyJ")  # as a token starts
    header = {"api-key": key} if is_azure_key else {"Authorization": f"Bearer {key}"}
    headers = header if key else {}
    return requests.request(
        method, address, headers=headers, timeout=seconds, allow_redirects=False, **body
    )


def _status(reply: requests.Response) -> int:
    """Return the status that a reply stands for.

    A gateway sends 200 before its model has answered, so a later fault shows only in the body.
    """
    if reply.status_code != 200:
        return reply.status_code
    if not reply.content.strip():
        return BAD_GATEWAY
    try:
        error = reply.json().get("error")
    except (ValueError, AttributeError):
        return 200
    if not error:
        return 200
    code = error.get("code") if isinstance(error, dict) else None
    return code if code in (*REJECTING, *PASSING) else BAD_GATEWAY


def _checked(reply: requests.Response, address: str) -> requests.Response:
    status = _status(reply)
    if status == 200:
        return reply
    hints = dict.fromkeys((401, 403), f"Put this server's key in {key_variable(address)}.")
    hints[404] = "The address usually ends in /v1."
    hint = hints.get(status, "")
    raise InputError(f"{address} answered {status}: {_text(reply)} {hint}".strip())


def _text(reply: requests.Response) -> str:
    """A server may quote the key, and a failure's cause is stored."""
    key = _key(reply.url)
    return " ".join((reply.text.replace(key, "KEY") if key else reply.text).split())[:300]


def _retry_after(reply: requests.Response) -> float | None:
    told = reply.headers.get("Retry-After", "")
    try:
        return (
            float(told) if told.replace(".", "", 1).isdecimal() else Retry().parse_retry_after(told)
        )
    except InvalidHeader:
        return None


def _inline(photo: Image.Image) -> str:
    small, file = photo.copy(), io.BytesIO()
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    small.save(file, "JPEG", quality=92)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
