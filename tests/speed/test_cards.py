"""A card that torch cannot use is named, with what to install."""

import pytest
import torch

from mmt.errors import InputError
from mmt.speed.hardware import choose, unusable_card

WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.mark.parametrize(
    ("capability", "builds", "remedy"),
    [
        ((7, 0), WHEEL, "CUDA 12.6 build"),
        ((8, 9), WHEEL, None),
        ((13, 0), WHEEL, "newest CUDA build"),
        ((13, 0), [*WHEEL, "compute_120"], None),
    ],
)
def test_a_card_that_torch_is_not_built_for(monkeypatch, capability, builds, remedy):
    answers = {"is_available": True, "get_device_name": "Card", "get_arch_list": builds}
    for name, answer in (answers | {"get_device_capability": capability}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    if remedy is None:
        assert unusable_card() is None
        return
    with pytest.raises(InputError, match=remedy):
        choose("cuda")
    assert choose("auto").device.type == "cpu"


@pytest.mark.parametrize(("cuda", "cause"), [("13.0", "driver 580"), (None, "without CUDA")])
def test_a_card_that_only_its_driver_sees(monkeypatch, tmp_path, capsys, cuda, cause):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A10G, 535.104.05'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert choose("auto").device.type == "cpu"
    assert cause in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert unusable_card() is None
