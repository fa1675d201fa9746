"""Audit a model behind a chat server that speaks OpenAI's protocol.

Several threads make calls at once. They retry a fault that may pass, keep to the server's limits
together, and tell a request that is rejected for its photo from a server that rejects them all.

An *audit* tests whether a finished system uses its images, through the methods that `AuditedSystem`
describes. Each *call* is one request, for the translation of one sentence with one photo.
"""

import base64
import io
import json
import threading
import time
from http import HTTPStatus
from typing import Any

import requests
from PIL import Image

from mmt.auditing.replies import Failure, Fault, Reply
from mmt.auditing.server_protocol import (
    PASSING,
    REJECTING,
    check_succeeded,
    endpoint,
    quoted,
    retry_after,
    send,
    status_of,
)
from mmt.auditing.system import ChatSystem
from mmt.errors import InputError
from mmt.speed.hardware import Hardware
from mmt.support.console import say, say_once

TRIES = 7
TOLD_TO_WAIT = 0.25  # of a try. A server that says how long to wait is at least working
FIRST_WAIT = 0.5  # seconds, which double with each try
LONGEST_WAIT = 600
LONGEST_SILENT_WAIT = 5
# Values of `finish_reason`, in lower case. OpenAI's come first, and then other servers' spellings.
FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
CUT = ("length", "max_tokens", "model_length")
OUT_OF_TOKENS = "model output limit was reached"  # OpenAI says so with status 400
HARMLESS_SENTENCE = "A dog runs."
LONGEST_SIDE = 2048  # in pixels. Servers shrink larger photos, or refuse them
JPEG_QUALITY = 92

Request = dict[str, Any]  # the messages of one call, without the model's name and settings


class ChatServer(ChatSystem):
    """The model at the address of `mmt audit http://HOST:PORT/v1`."""

    is_paid = True
    version = None  # Its keys are all that is known of it.

    def start(self, hardware: Hardware) -> None:
        """Set up the state that the calling threads share. No request is sent yet."""
        self.parallel = self.options.parallel_calls
        self._address = self.options.audit
        self._stopped = threading.Event()
        self._pacing = threading.Lock()  # guards the next attribute
        self._next_call_time = 0.0  # on the monotonic clock. No thread calls before it
        self._last_accepted: Request | None = None
        self._settings = {"temperature": 0, "max_tokens": self.options.reply_tokens}
        self._users_fields = json.loads(self.options.request_fields or "{}")

    def stop(self) -> None:
        """Wake the threads that are waiting for their turn, and make them give up."""
        self._stopped.set()

    def translate(self, sources: list[str], images: list[Any]) -> list[Reply]:
        """Ask for one translation, since a server's batch is always of one sentence.

        A reply that ran out of tokens, or a request that alone is rejected, gives a `Failure`. Any
        other fault stops the audit.
        """
        (source,) = sources
        (photo,) = images
        request = self._request_for(source, photo)
        response = self._ask(request)
        status = status_of(response)
        if status == HTTPStatus.BAD_REQUEST and OUT_OF_TOKENS in response.text:
            return [Failure(Fault.CUT)]
        if status in REJECTING:
            self._check_others_are_accepted(status)
            return [Failure(Fault.REJECTED, f"{status} {quoted(response)}")]
        check_succeeded(response, self._address)
        reply = self._reply_in(response)
        self._last_accepted = request
        return [reply]

    def _request_for(self, source: str, photo: Image.Image | None) -> Request:
        """Build the one message that shows the photo, if there is any, and asks the question."""
        content: list[dict[str, Any]] = []
        if photo:
            content.append({"type": "image_url", "image_url": {"url": _as_data_url(photo)}})
        content.append({"type": "text", "text": self.prompt(source)})
        return {"messages": [{"role": "user", "content": content}]}

    def _check_others_are_accepted(self, status: int) -> None:
        """Stop the audit if the server rejects every request, and not just the last one.

        The last accepted request is sent again to find out. If there has been none, a harmless
        sentence is sent after status 403, and nothing is checked after any other status.
        """
        probe = self._last_accepted
        if probe is None and status == HTTPStatus.FORBIDDEN:
            # The blocked photo may be the first of all, or the only one that is left to ask.
            probe = self._request_for(HARMLESS_SENTENCE, None)
        if probe:
            check_succeeded(self._ask(probe), self._address)

    def _reply_in(self, response: requests.Response) -> Reply:
        """Return the reply in a successful response. Refuse one that is not of this protocol."""
        try:
            choices = response.json()["choices"]
            return _reply_of(choices[0] if choices else {})  # A blocked photo may leave no choice.
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{self._address} gave no chat reply: {quoted(response)}") from None

    def _ask(self, request: Request) -> requests.Response:
        """Send a request, and return the first response whose status is not worth a retry.

        After a fault that may pass, all threads wait, for longer each time. A setting that the
        server complains of is changed. A server that keeps failing stops the audit.
        """
        tries = 0.0
        while True:
            self._wait_for_turn()
            settings = self._settings
            asked_to_wait = None
            try:
                response = self._send(request, settings)
            except requests.RequestException as error:
                cause = "no reply in time" if "timed out" in str(error) else "no connection"
            else:
                status = status_of(response)
                if status == HTTPStatus.BAD_REQUEST and self._adapt(settings, response.text):
                    continue
                if status not in PASSING:
                    return response
                cause = f"{status} {quoted(response)}"
                asked_to_wait = retry_after(response)

            seconds = asked_to_wait or FIRST_WAIT * 2**tries
            tries += 1 if asked_to_wait is None else TOLD_TO_WAIT
            if tries >= TRIES or seconds > LONGEST_WAIT:
                raise InputError(
                    f"{self._address} keeps failing ({cause}). Every answer so far is kept, "
                    "so run the same command again later."
                )
            self._pause_all_calls(seconds, cause)

    def _send(self, request: Request, settings: dict[str, Any]) -> requests.Response:
        """Post a request once, with our settings and the user's fields. A null removes a field."""
        merged = settings | self._users_fields
        fields = {name: value for name, value in merged.items() if value is not None}
        body = {"model": self.options.served_model} | fields | request
        address = endpoint(self._address, "chat/completions")
        return send("POST", address, self.options.call_seconds, json=body)

    def _adapt(self, sent: dict[str, Any], complaint: str) -> bool:
        """Change a setting that the server complains of, and return whether there was one.

        Some models want another name for `max_tokens`, and some take no temperature.
        """
        settings = dict(sent)
        if "max_completion_tokens" in complaint and "max_tokens" in settings:
            settings["max_completion_tokens"] = settings.pop("max_tokens")
        elif "temperature" in complaint and "temperature" in settings:
            del settings["temperature"]
            say_once(f"{self.options.served_model} takes no temperature, so it may sample.")
        else:
            return False
        self._settings = settings
        return True

    def _pause_all_calls(self, seconds: float, cause: str) -> None:
        """Make every thread wait, since a server's limit is on them all."""
        if seconds > LONGEST_SILENT_WAIT:
            say(f"{self._address}: {cause}. Waiting {seconds:.0f} s.")
        with self._pacing:
            self._next_call_time = max(self._next_call_time, time.monotonic() + seconds)

    def _wait_for_turn(self) -> None:
        """Wait until any pause is over and `calls_a_minute` allows another call."""
        limit = self.options.calls_a_minute
        seconds_between_calls = 60 / limit if limit else 0
        while not self._stopped.is_set():
            with self._pacing:
                seconds_left = self._next_call_time - time.monotonic()
                if seconds_left <= 0:
                    self._next_call_time = time.monotonic() + seconds_between_calls
                    return
            self._stopped.wait(seconds_left)
        raise InputError("The audit was stopped.")


def _reply_of(choice: dict[str, Any]) -> Reply:
    """Return the text of one of a response's `choices`, if the server says that it finished.

    An unfinished choice gives a `Failure`, and a refusal or a choice without text gives None.
    """
    message = choice.get("message") or {}
    text = message.get("content")
    if isinstance(text, list):  # Some servers send the text in parts.
        text = " ".join(part.get("text", "") for part in text)

    reason = str(choice.get("finish_reason")).lower()
    if reason in CUT:
        return Failure(Fault.CUT)
    if reason not in FINISHED:
        return Failure(Fault.UNFINISHED, f"finish_reason: {reason}")
    if message.get("refusal") or text is None:
        return None
    return text.strip()


def _as_data_url(photo: Image.Image) -> str:
    """Encode a photo as a JPEG inside a URL, which is how a request carries it.

    A copy is first shrunk to at most `LONGEST_SIDE` pixels a side. The photo must be RGB, as those
    of `read_photo` and the blank and noise images are.
    """
    small = photo.copy()
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    file = io.BytesIO()
    small.save(file, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
