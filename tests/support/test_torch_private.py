"""Each private part of torch against its public stand-in."""

import re

import numpy as np
import torch

from mmt.support import torch_private
from tests.toys import ROOT


def outcomes(path):
    torch.manual_seed(0)
    weights, gradient, mean, square = torch.rand(4, 24)
    settings = {"lr": 0.1, "beta1": 0.9, "beta2": 0.98, "weight_decay": 0.1, "eps": 1e-8}
    torch_private.adamw_step(weights, gradient, mean, square, *torch.tensor([3.0, 7]), **settings)
    product = torch_private.onednn_linear(torch.rand(3, 8), torch.rand(5, 8), torch.rand(5))
    saved = torch.from_numpy(np.array(torch_private.saved_tensor(path)()))
    return [weights, mean, square, product, saved, torch_private.cpu_has_bf16()]


def test_a_torch_without_them_gives_the_same_results(tmp_path, monkeypatch):
    torch.save(torch.rand(4, 3, 2)[1:], tmp_path / "x.pth")
    expected = outcomes(tmp_path / "x.pth")
    monkeypatch.setattr(torch_private, "private", lambda *_: None)
    monkeypatch.setattr(torch_private, "_ONEDNN_LINEAR", None)
    torch.testing.assert_close(outcomes(tmp_path / "x.pth"), expected)


def test_no_other_module_reaches_into_torch():
    paths = [path for package in ("mmt", "grid") for path in (ROOT / package).rglob("*.py")]
    reaching = [p.name for p in paths if re.search(r"\btorch(\.\w+)*\._[a-z]", p.read_text())]
    assert reaching == ["torch_private.py"]
