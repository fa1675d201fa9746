"""Send one request to a chat server that speaks OpenAI's protocol, and make sense of its status.

This module also decides which API key goes to which address, and keeps keys out of messages.
`server` builds an audit's calls on it, with their retries and pacing.
"""

import os
import re
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from mmt.errors import InputError

OPENAI = "https://api.openai.com/"
PASSING = (408, 409, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529)  # worth a retry
# These may be about one request, as for a blocked photo, or about all, as for a wrong key.
REJECTING = (400, 403, 413, 422)
LONGEST_QUOTE = 300  # characters of a server's answer, in a message
LISTING_SECONDS = 30
MOST_MODELS_NAMED = 20
TOKEN_START = "eyJ"  # of a JSON web token, which Azure takes in place of a key


def endpoint(address: str, path: str) -> str:
    """Add a path to a server's address, before any query such as Azure's `?api-version=`."""
    base, mark, query = address.partition("?")
    return f"{base}/{path}{mark}{query}"


def key_variable(address: str) -> str:
    """Name the environment variable whose key goes to this address. Each host has its own."""
    if f"{address}/".lower().startswith(OPENAI):
        return "OPENAI_API_KEY"
    # A hyphen becomes two underscores, so that a-b.com and a.b.com get different keys.
    host = (urlsplit(address).hostname or "").replace("-", "__")
    return f"MMT_KEY_{re.sub('[^A-Z0-9]', '_', host.upper())}"


def _key(address: str) -> str:
    """Return the API key for this address, which is empty if the user has set none."""
    key = os.environ.get(key_variable(address), "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{key_variable(address)} has a character that no key has.")
    return key


def _key_header(address: str) -> dict[str, str]:
    """Return the header that carries this address's API key, in Azure's form or OpenAI's.

    The dict is empty if the user has set no key.
    """
    key = _key(address)
    if not key:
        return {}
    is_azure = "?api-version=" in address
    if is_azure and not key.startswith(TOKEN_START):
        return {"api-key": key}
    return {"Authorization": f"Bearer {key}"}


def send(method: str, address: str, seconds: float, **body: Any) -> requests.Response:
    """Send a request with the address's key. No redirection may take the photos elsewhere."""
    headers = _key_header(address)
    return requests.request(
        method, address, headers=headers, timeout=seconds, allow_redirects=False, **body
    )


def status_of(response: requests.Response) -> int:
    """Return the HTTP status that a response stands for, which decides whether to retry.

    A gateway sends 200 before its model has answered, so a later fault shows only in the body. An
    empty body, or an error there without a code that we know, counts as 502, Bad Gateway.
    """
    if response.status_code != HTTPStatus.OK:
        return response.status_code
    if not response.content.strip():
        return HTTPStatus.BAD_GATEWAY.value
    try:
        error = response.json().get("error")
    except (ValueError, AttributeError):
        return response.status_code
    if not error:
        return response.status_code
    code = error.get("code") if isinstance(error, dict) else None
    return code if code in (*REJECTING, *PASSING) else HTTPStatus.BAD_GATEWAY.value


def check_succeeded(response: requests.Response, address: str) -> None:
    """Refuse any response but a success, with a hint at the likely cause."""
    status = status_of(response)
    if status == HTTPStatus.OK:
        return
    hint = ""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        hint = f"Put this server's key in {key_variable(address)}."
    elif status == HTTPStatus.NOT_FOUND:
        hint = "The address usually ends in /v1."
    raise InputError(f"{address} answered {status}: {quoted(response)} {hint}".strip())


def quoted(response: requests.Response) -> str:
    """Return the start of a response's text for a message, on one line and without the key.

    A server may repeat the key in its complaint, and the cause of a failure is stored.
    """
    text = response.text
    if key := _key(response.url):
        text = text.replace(key, "KEY")
    return " ".join(text.split())[:LONGEST_QUOTE]


def retry_after(response: requests.Response) -> float | None:
    """Return how many seconds the server asks us to wait, if it says. It may give a date."""
    header = response.headers.get("Retry-After", "")
    if header.replace(".", "", 1).isdecimal():
        return float(header)
    try:
        return Retry().parse_retry_after(header)
    except InvalidHeader:
        return None


def only_model(address: str) -> str:
    """Return the name of the server's model. If it has several, ask the user to choose.

    `mmt audit` calls this when the user has not set `served_model`.
    """
    try:
        response = send("GET", endpoint(address, "models"), LISTING_SECONDS)
        check_succeeded(response, address)
        names = [str(model["id"]) for model in response.json()["data"]]
    except (ValueError, LookupError, TypeError, requests.RequestException):
        raise InputError(f"{address} lists no models. Check it, or set served_model.") from None
    if len(names) != 1:
        choices = ", ".join(names[:MOST_MODELS_NAMED])
        raise InputError(f"Choose with --set served_model=NAME among: {choices}.")
    return names[0]
