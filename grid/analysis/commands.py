"""The commands that the grid tells its user to run."""

import shlex
import shutil
import sys
from pathlib import Path

from grid.analysis.experiment import Experiment

DEMO_WORLD = "demo-world"  # in the cache


def program() -> list[str]:
    """The shortest form that reaches this environment's grid."""
    installed = Path(sys.executable).with_name("mmt-grid")
    if not installed.exists():
        return [sys.executable, _short(Path(__file__).parents[1] / "run.py")]
    found = shutil.which("mmt-grid")
    return ["mmt-grid" if found and installed.samefile(found) else _short(installed)]


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def launch_command(experiment: Experiment, **overrides: list[str]) -> str:
    """The command that launched it, which also resumes it, with any further keys set."""
    if experiment.is_of_files:
        return shlex.join(["mmt", "audit", *experiment.flags])
    space = experiment.space
    words = ["mmt-grid", "--space", str(experiment.former_space or space.file or space.name)]
    if not (space.data and experiment.data.name.startswith(DEMO_WORLD)):
        words += ["--data", str(experiment.data)]
    words += ["--out", str(experiment.store.root)]
    for key, values in (experiment.overrides | overrides).items():
        words += ["--set", f"{key}={','.join(values)}"]
    return shlex.join(words + experiment.flags)


def ui_command(out: Path, uri: str | None) -> str:
    words = [*program(), "--ui"]
    if _short(out) != "results":
        words += ["--out", _short(out)]
    if uri:
        words += ["--tracking-uri", uri]
    return shlex.join(words)
