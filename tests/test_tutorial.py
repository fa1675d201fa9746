"""The tutorial's own commands, at a small size."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.toys import ROOT, documented, flags

SMALL = flags(layers=1, width=16, merges=0, max_updates=4, warmup_updates=2, beam=1, seed="1,2")


@pytest.mark.slow
def test_it_leads_to_a_verdict_and_a_table(world, tmp_path):
    documented("Scaled", tmp_path)
    page = (ROOT / "docs/tutorial.md").read_text()
    programs = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"MMT_DATA": str(world), "PATH": programs}
    for command in re.findall(r"```sh\n(.*?)\n```", page, re.DOTALL):
        if command.startswith("mmt fetch"):
            continue  # tests/cli/test_fetch.py runs it against mocks
        line = " ".join([command, *SMALL]) if command.startswith("mmt-grid") else command
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    folder = tmp_path / "results/spaces/audit-quick"
    assert "Ours resnet: " in done.stdout and "8 of 8" in (folder / "report.html").read_text()
    assert "Ours resnet &" in (folder / "tables/scores.tex").read_text()
    assert "were hidden" not in (folder / "methods.txt").read_text()
