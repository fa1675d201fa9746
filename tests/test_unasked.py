"""Nothing leaves the machine, and nothing is stopped or set aside, unless the user asked."""

import os
import shutil
import subprocess

import pytest

from mmt.support import hub
from tests.toys import ROOT, TOY, command, flags


def test_a_hub_model_is_loaded_with_no_kernels_or_conversion(tiny, monkeypatch):
    import transformers

    seen, real = {}, transformers.AutoModelForSeq2SeqLM.from_pretrained
    for name in hub.NO_REMOTE_CODE:
        monkeypatch.delenv(name, raising=False)

    def loading(*arguments, **options):
        seen["converts"] = not transformers.utils.import_utils.is_env_variable_true(
            "DISABLE_SAFETENSORS_CONVERSION"
        )
        return real(*arguments, **options)

    monkeypatch.setattr(transformers.AutoModelForSeq2SeqLM, "from_pretrained", loading)
    model = hub.trained_model(tiny("marian").removeprefix("hf:"), "AutoModelForSeq2SeqLM")
    assert not getattr(model, "use_kernels", False) and not seen["converts"]
    assert not hub.NO_REMOTE_CODE.keys() & os.environ.keys()


def test_a_requeued_job_does_not_rerun_again(world, tmp_path, mmt, monkeypatch):
    def set_aside_after(job, restarts):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        mmt("train", "--data", world, "--out", tmp_path, "--rerun", *flags(**TOY))
        return len(list(tmp_path.glob("set-aside/*/trials")))

    assert [set_aside_after(*start) for start in ("10", "20", "21", "22", "31")] == [0, 1, 1, 1, 2]


@pytest.mark.skipif(not shutil.which("pgrep"), reason="needs pgrep")
def test_the_lab_recipe_refuses_to_stop_another_ray(tmp_path):
    stand_in = shutil.copy(shutil.which("sleep"), tmp_path / "raylet")
    (tmp_path / ".mmt-grid").mkdir()
    (tmp_path / ".mmt-grid/environment").write_text(f"ray() {{ touch {tmp_path}/stopped; }}")
    environment = os.environ | {"HOME": str(tmp_path), "SSH_CONNECTION": "a 1 127.0.0.1 22"}
    with subprocess.Popen([stand_in, "60"]) as other:
        step = ["bash", ROOT / "grid/cluster/node.sh", "afresh", "true"]
        done = subprocess.run(step, env=environment, capture_output=True, text=True)
        other.kill()
    assert done.returncode and "runs another Ray" in done.stderr
    assert not (tmp_path / "stopped").exists()


def test_a_system_without_locks_is_told_to_use_wsl():
    done = command("-c", "import sys; sys.modules['fcntl'] = None; import grid.cli")
    assert done.returncode and "WSL" in done.stderr
