"""Messages that point into a user's own code."""

import inspect
import traceback
from collections.abc import Iterable
from typing import Any

from mmt.config import Component
from mmt.errors import InputError, describe
from mmt.plugins.lookup import split_name


class PlugInError(InputError):
    """A plug-in did not keep to what its method promises."""


def described(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        kind = str(value.dtype).removeprefix("torch.")
        return f"a {kind} {type(value).__name__} of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def fault(owner: Any, member: str, problem: str) -> PlugInError:
    """Names the file, the class and the method or attribute."""
    kind = owner if inspect.isclass(owner) else type(owner)
    method = getattr(kind, member, None)
    file = getattr(inspect.getmodule(kind), "__file__", "")
    if inspect.isfunction(method) and not method.__module__.startswith("mmt."):
        file = inspect.unwrap(method).__code__.co_filename
    return PlugInError(f"{file or kind.__module__}: {kind.__name__}.{member} {problem}.")


def unexpected(owner: Any, member: str, expected: str, given: Any) -> PlugInError:
    return fault(owner, member, f"must return {expected}, but gave {described(given)}")


def blamed(error: BaseException, plug_ins: Iterable[Component[Any]]) -> PlugInError:
    """An exception, at the last line of the user's code that it passed through."""
    plug_ins = list(plug_ins)
    files = [
        name
        for plug_in in plug_ins
        for name in [split_name(plug_in.name)[0], *(plug_in.files or [])]
    ]
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.endswith(tuple(files))]
    if not own:
        names = " and ".join(plug_in.name for plug_in in plug_ins)
        return PlugInError(f"With {names}, {frames[-1].name} fails: {describe(error)}")
    frame = own[-1]
    place = f"{frame.filename}, line {frame.lineno}, in {frame.name}"
    return PlugInError(f"{place}: {describe(error)}\n  {frame.line}")
