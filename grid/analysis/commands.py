"""The commands that `mmt-grid` tells its user to run, written so that they can be pasted.

They appear in a verdict's advice, in `--status` and in the report. A *space* is the YAML file that
lists an experiment's systems and seeds, and to *launch* it is to run `mmt-grid` on it.
"""

import shlex
import shutil
import sys
from pathlib import Path

from grid.analysis.experiment import Experiment

DEMO_WORLD = "demo-world"  # begins the name of the synthetic corpus's folder in the cache


def launch_command(experiment: Experiment, **overrides: list[str]) -> str:
    """Return the command that launched an experiment, and so resumes it.

    Each of `overrides` adds or replaces a `--set`, as `seed` does to ask for more seeds. For output
    files that a user brought, the command is their `mmt audit`, and `overrides` has no effect.
    """
    if experiment.is_of_files:
        return shlex.join(["mmt", "audit", *experiment.flags])
    space = experiment.space
    words = ["mmt-grid", "--space", str(experiment.former_space or space.file or space.name)]
    brings_its_own_data = space.data and experiment.data.name.startswith(DEMO_WORLD)
    if not brings_its_own_data:
        words += ["--data", str(experiment.data)]
    words += ["--out", str(experiment.store.root)]
    for key, values in (experiment.overrides | overrides).items():
        words += ["--set", f"{key}={','.join(values)}"]
    return shlex.join(words + experiment.flags)


def ui_command(out: Path, uri: str | None) -> str:
    """Return the command that opens MLflow on a results folder, or on a tracking server."""
    words = [*program(), "--ui"]
    if _short(out) != "results":  # which is the default
        words += ["--out", _short(out)]
    if uri:
        words += ["--tracking-uri", uri]
    return shlex.join(words)


def program() -> list[str]:
    """Return the shortest command that starts the `mmt-grid` of this Python environment.

    The environment may not be activated, and then the bare name would not be found.
    """
    installed = Path(sys.executable).with_name("mmt-grid")
    if not installed.exists():
        script = Path(__file__).parents[1] / "run.py"
        return [sys.executable, _short(script)]
    on_path = shutil.which("mmt-grid")
    if on_path and installed.samefile(on_path):
        return ["mmt-grid"]
    return [_short(installed)]


def _short(path: Path) -> str:
    """Write a path relative to the working folder, if it lies within that."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)
