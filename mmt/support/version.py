"""Finds which version of mmt-grid is running, for `--version` and to store with each result."""

import json
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def _installed_package() -> metadata.Distribution | None:
    """Return what pip recorded of this package, or None if it runs without being installed."""
    return next(iter(metadata.distributions(name="mmt-grid")), None)


@cache
def commit() -> str | None:
    """Return the commit of the checkout, or of the repository that the package came from.

    Return None if neither is known, as for a package that was installed from a wheel.
    """
    if (CHECKOUT / ".git").exists():
        return _commit_of_checkout()
    package = _installed_package()
    origin_text = package.read_text("direct_url.json") if package else None
    if not origin_text:
        return None
    origin = json.loads(origin_text)
    return origin.get("vcs_info", {}).get("commit_id")


def _commit_of_checkout() -> str | None:
    """Ask git for the checkout's commit. Return None if git is absent or cannot tell."""
    command = ["git", "-C", str(CHECKOUT), "rev-parse", "HEAD"]
    try:
        process = subprocess.run(command, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return process.stdout.strip()


def version_text() -> str:
    """Return what `--version` prints."""
    package = _installed_package()
    version = package.version if package else "(not installed)"
    commit_id = commit()
    if not commit_id:
        return f"mmt-grid {version}"
    return f"mmt-grid {version} (commit {commit_id[:7]})"
