"""Compiling and calling the C kernels in `c/`, which speed up training and search on a CPU.

The kernels are built with the machine's compiler on first use, once for float32 and once for bf16,
and are kept in the user's cache. Each caller first asks `serve` or `can_multiply`, and uses torch's
own operations if the answer is no, as it is on a GPU or on a machine with no compiler.
"""

import ctypes
import os
import shlex
import subprocess
import threading
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from mmt.support.console import say_once
from mmt.support.files import cache_folder, digest, made_once

SOURCE = Path(__file__).parent / "c" / "kernels.c"  # it includes the other files beside it
FLAGS = ["-O2", "-march=native", "-fopenmp", "-fno-trapping-math", "-fno-math-errno", "-fPIC"]
FLAGS_BY_DTYPE = {torch.float32: [], torch.bfloat16: ["-DBF16"]}
LANES = 16  # the values in one vector of the kernels, as in attention.c
_BUILDING = threading.Lock()


class Heads(ctypes.Structure):
    """A (sentences, heads, length, head width) tensor, as the attention kernels take it."""

    _fields_: ClassVar = [("data", ctypes.c_void_p), ("strides", ctypes.c_long * 3)]

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        """Point at a tensor whose last axis is contiguous. The caller must keep it alive."""
        assert tensor.stride(3) == 1 or tensor.size(3) == 1
        return cls(tensor.data_ptr(), tensor.stride()[:3])


class Lines(ctypes.Structure):
    """A matrix as the product kernel takes it: with strides, so that a transpose needs no copy."""

    _fields_: ClassVar = [("data", ctypes.c_void_p), ("strides", ctypes.c_long * 2)]

    @classmethod
    def of(cls, matrix: Tensor) -> Self:
        """Point at a matrix with contiguous rows or columns. The caller must keep it alive."""
        assert 1 in matrix.stride()
        return cls(matrix.data_ptr(), matrix.stride())


Argument = Tensor | Heads | Lines | int | float | None


def serve(like: Tensor) -> bool:
    """Say whether the kernels can be used for tensors of the device and the type of `like`.

    The first call for a type on a CPU loads them, and compiles them if they are not in the cache.
    """
    return like.is_cpu and like.dtype in FLAGS_BY_DTYPE and _library(like.dtype) is not None


def can_multiply(like: Tensor) -> bool:
    """Say whether the kernel for matrix products can be used for tensors such as `like`.

    Unlike the other kernels, it is compiled only for processors on which it beats torch.
    """
    return like.is_cpu and like.dtype in FLAGS_BY_DTYPE and _has_multiply(_library(like.dtype))


@cache
def _has_multiply(library: ctypes.CDLL | None) -> bool:
    """Say whether the library has the product kernel. ctypes does not cache a failed lookup."""
    return hasattr(library, "multiply")


def build_ahead(dtype: torch.dtype) -> None:
    """Start compiling the kernels in the background, while a run still prepares its text."""

    def build() -> None:
        for needed in {torch.float32, dtype}:  # evaluation is in float32, whatever training uses
            _library(needed)

    threading.Thread(target=build).start()


def call(name: str, dtype: torch.dtype, *arguments: Argument) -> None:
    """Run the C function `name`, in its version for `dtype`. It writes into the given tensors.

    Every kernel takes the number of threads first, which is added here.
    """
    kernel = getattr(_library(dtype), name)
    kernel(ctypes.c_long(torch.get_num_threads()), *map(_as_c, arguments))


def _as_c(value: Argument) -> Any:
    """Convert an argument for ctypes: a tensor to a pointer, and a number to a long or a double."""
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    if value is None or isinstance(value, Heads | Lines):
        return value
    if isinstance(value, int):
        return ctypes.c_long(value)
    return ctypes.c_double(value)


@cache
def _library(dtype: torch.dtype) -> ctypes.CDLL | None:
    """Load the kernels for `dtype`, and compile them first if need be. None if that fails."""
    program = shlex.split(os.environ.get("CC") or "cc")
    compiler = [*program, *FLAGS, *FLAGS_BY_DTYPE[dtype]]

    def compile_to(target: Path) -> None:
        _output_of([*compiler, "-shared", str(SOURCE), "-lm", "-o", str(target)])

    try:
        path = _library_path(compiler)
        with _BUILDING:
            made_once(path, compile_to)
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError):
        say_once(f"'{compiler[0]}' cannot build C with OpenMP, so CPU training is slower.")
        return None


def _library_path(compiler: list[str]) -> Path:
    """Return the file in the cache for these sources, as built by this compiler on this CPU."""
    # Different machines may share one cache. The compiler's predefined macros tell them apart,
    # since they name its version and each instruction set of the processor.
    macros = _output_of([*compiler, "-E", "-dM", "-x", "c", os.devnull])
    sources = [file.read_text() for file in sorted(SOURCE.parent.glob("*.c"))]
    return cache_folder() / "kernels" / f"{digest([sources, compiler, macros])}.so"


def _output_of(command: list[str]) -> str:
    """Run a command and return what it printed. Raise `CalledProcessError` if it fails."""
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
