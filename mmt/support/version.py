"""Which version of mmt-grid this is."""

import json
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def _distribution() -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name="mmt-grid")), None)


@cache
def commit() -> str | None:
    """Return the commit of the checkout, or of the repository that the package came from."""
    if (CHECKOUT / ".git").exists():
        command = ["git", "-C", str(CHECKOUT), "rev-parse", "HEAD"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
        return done.stdout.strip()
    distribution = _distribution()
    origin = json.loads((distribution and distribution.read_text("direct_url.json")) or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def version_text() -> str:
    """Return what `--version` prints."""
    distribution, commit_id = _distribution(), commit()
    text = f"mmt-grid {distribution.version if distribution else '(not installed)'}"
    return f"{text} (commit {commit_id[:7]})" if commit_id else text
