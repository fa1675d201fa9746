"""Keeps the password in MLflow's address, `--tracking-uri`, out of everything that is printed."""

import re
from urllib.parse import quote, unquote

from mmt.errors import describe

HIDDEN = "PASSWORD"
# In both patterns, group 1 is what precedes the password, and group 2 is the password.
# `urlsplit` would not do: it ends an address at a / or a # that a password holds, and refuses a [.
IN_ADDRESS = re.compile(r"(://[^:/]*:)(.+)(?=@)")
IN_QUERY = re.compile(r"((?:password|passwd|pwd|token)(?:=|%3D))([^&;]+)", re.IGNORECASE)


def without_password(uri: str) -> str:
    """Return the address with the word PASSWORD in place of any password or token."""
    uri = IN_ADDRESS.sub(rf"\1{HIDDEN}", uri)
    return IN_QUERY.sub(rf"\1{HIDDEN}", uri)


def without_login(uri: str) -> str:
    """Return the address with no user or password, as a link for which the browser will ask."""
    return without_password(re.sub(r"://.*@", "://", uri))


def has_bare_password(uri: str) -> bool:
    """Say whether the password has punctuation that should have been written with percent signs.

    A part of such a password would be taken for the host, and be sent or printed as that.
    """
    match = IN_ADDRESS.search(uri)
    if match is None:
        return False
    punctuation = r"[/?#\[\]\\]" if uri.startswith("http") else "@"
    return re.search(punctuation, match[2]) is not None


def described(error: Exception, uri: str) -> str:
    """Describe an error without the address's password, which libraries quote in their messages."""
    message = str(error)
    for password in _passwords_in(uri):
        decoded = unquote(password)
        for spelling in (password, decoded, quote(decoded, safe="")):
            # Only as a whole word, since a short password may also be a part of other words.
            whole_word = rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"
            message = re.sub(whole_word, HIDDEN, message)
    if message != str(error):
        error = Exception(message)
    return describe(error).removeprefix("Exception: ")


def _passwords_in(uri: str) -> list[str]:
    """List the passwords and tokens in an address, both before the host and in the query."""
    matches = [IN_ADDRESS.search(uri), *IN_QUERY.finditer(uri)]
    return [match[2] for match in matches if match]
