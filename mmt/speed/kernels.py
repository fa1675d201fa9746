"""Builds c/ with the machine's compiler, once. Without one, torch's operations serve."""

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

SOURCE = Path(__file__).parent / "c" / "kernels.c"
FLAGS = ["-O2", "-march=native", "-fopenmp", "-fno-trapping-math", "-fno-math-errno", "-fPIC"]
TYPES = {torch.float32: [], torch.bfloat16: ["-DBF16"]}
LANES = 16  # as in attention.c
_BUILDING = threading.Lock()


class Heads(ctypes.Structure):
    """A (B, H, length, D / H) tensor whose last axis is contiguous."""

    _fields_: ClassVar = [("data", ctypes.c_void_p), ("strides", ctypes.c_long * 3)]

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        assert tensor.stride(3) == 1 or tensor.size(3) == 1
        return cls(tensor.data_ptr(), tensor.stride()[:3])


class Lines(ctypes.Structure):
    """A matrix, or the transpose of one."""

    _fields_: ClassVar = [("data", ctypes.c_void_p), ("strides", ctypes.c_long * 2)]

    @classmethod
    def of(cls, matrix: Tensor) -> Self:
        assert 1 in matrix.stride()
        return cls(matrix.data_ptr(), matrix.stride())


Argument = Tensor | Heads | Lines | int | float | None


def serve(like: Tensor) -> bool:
    return like.is_cpu and like.dtype in TYPES and _library(like.dtype) is not None


def can_multiply(like: Tensor) -> bool:
    """That kernel is built only for processors on which it pays."""
    return like.is_cpu and like.dtype in TYPES and _multiplies(_library(like.dtype))


@cache
def _multiplies(library: ctypes.CDLL | None) -> bool:
    return hasattr(library, "multiply")


def build_ahead(dtype: torch.dtype) -> None:
    """Meanwhile, a first start can learn its subwords."""
    threading.Thread(target=lambda: [_library(kind) for kind in {torch.float32, dtype}]).start()


def call(name: str, dtype: torch.dtype, *arguments: Argument) -> None:
    kernel = getattr(_library(dtype), name)
    kernel(*map(_as_c, (torch.get_num_threads(), *arguments)))


def _as_c(value: Argument) -> Any:
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    if value is None or isinstance(value, Heads | Lines):
        return value
    return ctypes.c_long(value) if isinstance(value, int) else ctypes.c_double(value)


@cache
def _library(dtype: torch.dtype) -> ctypes.CDLL | None:
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS, *TYPES[dtype]]
    try:
        # The macros name the compiler and each instruction set, and nodes may share one cache.
        macros = _output([*compiler, "-E", "-dM", "-x", "c", os.devnull])
        sources = [file.read_text() for file in sorted(SOURCE.parent.glob("*.c"))]
        path = cache_folder() / "kernels" / f"{digest([sources, compiler, macros])}.so"
        command = [*compiler, "-shared", str(SOURCE), "-lm", "-o"]
        with _BUILDING:
            made_once(path, lambda to: _output([*command, str(to)]))
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError):
        say_once(f"'{compiler[0]}' cannot build C with OpenMP, so CPU training is slower.")
        return None


def _output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
