"""Error messages that point into a plug-in, which is a class in a user's own Python file.

A mistake in a plug-in usually surfaces deep in our code or in torch. These functions make an error
that names the user's file and method instead, and that a command shows without a traceback. They
return the error, and the caller raises it or shows it as a warning.
"""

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
    """Describe a value for an error message: an array by its type and shape, others by class."""
    if value is None:
        return "None"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        dtype = str(value.dtype).removeprefix("torch.")
        return f"a {dtype} {type(value).__name__} of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


def fault(owner: Any, member: str, problem: str) -> PlugInError:
    """Make the error "FILE: Class.member PROBLEM.", about a method or an attribute of `owner`.

    `owner` is a class or one of its objects.
    """
    owner_class = owner if inspect.isclass(owner) else type(owner)
    file = getattr(inspect.getmodule(owner_class), "__file__", "")
    # A method of the user's may be inherited from another of their files.
    method = getattr(owner_class, member, None)
    if inspect.isfunction(method) and not method.__module__.startswith("mmt."):
        file = inspect.unwrap(method).__code__.co_filename
    return PlugInError(
        f"{file or owner_class.__module__}: {owner_class.__name__}.{member} {problem}."
    )


def unexpected(owner: Any, member: str, expected: str, returned: Any) -> PlugInError:
    """Make the error for a method that returned a wrong value. `expected` says what was due."""
    return fault(owner, member, f"must return {expected}, but gave {described(returned)}")


def blamed(error: BaseException, plug_ins: Iterable[Component[Any]]) -> PlugInError:
    """Restate an exception at the last line of the plug-ins' code that it passed through.

    If the exception passed through no such line, the message names the plug-ins and the function
    that failed.
    """
    names = []
    files = []
    for plug_in in plug_ins:
        names.append(plug_in.name)
        file_or_module, _ = split_name(plug_in.name)
        files.append(file_or_module)
        files.extend(plug_in.files or [])

    frames = traceback.extract_tb(error.__traceback__)
    users_frames = [frame for frame in frames if frame.filename.endswith(tuple(files))]
    if not users_frames:
        failed_function = frames[-1].name
        return PlugInError(
            f"With {' and '.join(names)}, {failed_function} fails: {describe(error)}"
        )

    frame = users_frames[-1]
    line = f"{frame.filename}, line {frame.lineno}, in {frame.name}"
    return PlugInError(f"{line}: {describe(error)}\n  {frame.line}")
