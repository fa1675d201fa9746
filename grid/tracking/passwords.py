"""Keeping the password of a tracking address out of everything that is printed."""

import re
from urllib.parse import quote, unquote

from mmt.errors import describe

HIDDEN = "PASSWORD"
# Not `urlsplit`: it ends an address at a / or a # that a password holds, and refuses a [.
IN_ADDRESS = re.compile(r"(://[^:/]*:)(.+)(?=@)")
IN_QUERY = re.compile(r"((?:password|passwd|pwd|token)(?:=|%3D))([^&;]+)", re.IGNORECASE)


def without_password(uri: str) -> str:
    return IN_QUERY.sub(rf"\1{HIDDEN}", IN_ADDRESS.sub(rf"\1{HIDDEN}", uri))


def without_login(uri: str) -> str:
    """For a link. The browser asks for it."""
    return without_password(re.sub(r"://.*@", "://", uri))


def has_bare_password(uri: str) -> bool:
    """Part of it would be taken for the host, and sent or printed as such."""
    found = IN_ADDRESS.search(uri)
    return bool(found and re.search(r"[/?#\[\]\\]" if uri.startswith("http") else "@", found[2]))


def described(error: Exception, uri: str) -> str:
    """Libraries quote the address in their messages."""
    text = str(error)
    for found in filter(None, [IN_ADDRESS.search(uri), *IN_QUERY.finditer(uri)]):
        for spelling in (found[2], unquote(found[2]), quote(unquote(found[2]), safe="")):
            text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", HIDDEN, text)
    return describe(error if text == str(error) else Exception(text)).removeprefix("Exception: ")
