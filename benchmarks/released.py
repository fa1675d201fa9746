"""The first release as one more contestant, under today's module names."""

import io
import runpy
import subprocess
import sys
import tarfile
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMIT = "cf573b6"
FOLDER = ROOT / ".released"


def exported() -> Path:
    """A folder with the release's `mmt`."""
    if not (FOLDER / "mmt").exists():
        done = subprocess.run(["git", "archive", COMMIT, "mmt"], cwd=ROOT, capture_output=True)
        if done.returncode:
            sys.exit(f"Comparing with the release needs a git clone that has the commit {COMMIT}.")
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extractall(FOLDER, filter="data")
    return FOLDER


def use() -> None:
    """Call it before `mmt` is imported."""
    sys.path.insert(0, str(exported()))
    moved = runpy.run_path(str(ROOT / "mmt/moved.py"))["MODULES"]
    for old, new in moved.items():
        if old.startswith("mmt."):
            sys.modules[new] = import_module(old)
    sys.modules["mmt.trial.build"].make_trainer = sys.modules["mmt.trial"].make_trainer
    assert Path(sys.modules["mmt"].__file__ or "").is_relative_to(FOLDER)


def command(module: str, is_released: bool) -> list[str]:
    """Calls the module's `contend` with the arguments that follow."""
    start = "from benchmarks.released import use; use(); " * is_released
    return [sys.executable, "-c", f"{start}import sys, {module} as m; m.contend(*sys.argv[1:])"]
