"""The commands that the grid tells its user to run."""

import shlex
import shutil
import sys
from pathlib import Path

from grid.plan import Plan

DEMO_WORLD = "demo-world"  # in the cache


def program() -> list[str]:
    """The shortest form that reaches this environment's grid."""
    installed = Path(sys.executable).with_name("mmt-grid")
    if not installed.exists():
        return [sys.executable, _short(Path(__file__).with_name("run.py"))]
    found = shutil.which("mmt-grid")
    return ["mmt-grid" if found and installed.samefile(found) else _short(installed)]


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def launch_command(plan: Plan) -> str:
    """It resumes the plan too."""
    words = ["mmt-grid", "--space", plan.space.file or plan.space.name]
    is_demo = plan.space.data and plan.data.root.name.startswith(DEMO_WORLD)
    words += [] if is_demo else ["--data", str(plan.data.root)]
    words += ["--out", str(plan.store.root)]
    for key, values in plan.overrides.items():
        words += ["--set", f"{key}={','.join(values)}"]
    return shlex.join(words + plan.flags)


def ui_command(out: Path, uri: str | None) -> str:
    words = [*program(), "--ui"] + ["--out", _short(out)] * (_short(out) != "results")
    return shlex.join(words + (["--tracking-uri", uri] if uri else []))
