import platform
import shutil

import pytest
import torch

from mmt.speed import kernels

COMPILERS = {
    "no compiler": "no-such-compiler",
    "no AVX-512": "gcc -mno-avx512f",
    "no AVX": "gcc -mno-avx",
}


@pytest.fixture(params=["compiled", "three threads", *COMPILERS])
def route(request, monkeypatch):
    """Each way that a CPU may take to the same result."""
    name = request.param
    if name != "no compiler" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    if "AVX" in name and platform.machine() != "x86_64":
        pytest.skip("needs x86")
    if name in COMPILERS:
        monkeypatch.setenv("CC", COMPILERS[name])
    torch.manual_seed(0)
    kernels._library.cache_clear()
    torch.set_num_threads(3 if name == "three threads" else 1)
    assert kernels.serve(torch.zeros(1)) == (name != "no compiler")
    yield
    torch.set_num_threads(1)
    kernels._library.cache_clear()


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request, route):
    return request.param
