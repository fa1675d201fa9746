"""Install this checkout into a virtual environment, with the versions that were tested.

    python3 install.py [FOLDER] [--extra cluster|dev]

`make`, CI and every node of a cluster install this way. The versions are in requirements.lock.
The installer is uv, which is much faster than pip, and is given pip's settings.
"""

import argparse
import ast
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent
LOCK = "requirements.lock"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")  # as pyproject.toml allows

# pip's settings that say where packages come from, and uv's flag for each.
UV_FLAGS = {
    "index-url": "--index-url",
    "extra-index-url": "--extra-index-url",
    "find-links": "--find-links",
    "constraint": "--constraint",
    "trusted-host": "--allow-insecure-host",
}


def pip_settings(listing: str) -> dict[str, str]:
    """Return the settings that `pip install` would use, given what `pip config list` prints."""
    listed = dict(line.split("=", 1) for line in listing.splitlines())
    settings = {}
    for section in ("global.", "install.", ":env:."):  # each overrides those before it
        for name, quoted in listed.items():
            if name.startswith(section):
                settings[name.removeprefix(section)] = ast.literal_eval(quoted)
    return settings


def uv_flags(settings: dict[str, str]) -> list[str]:
    """Return the flags that make uv take packages from where pip would."""
    flags = ["--system-certs", "--index-strategy=unsafe-best-match"]  # as pip chooses an index
    for name, flag in UV_FLAGS.items():
        for value in settings.get(name, "").split():
            flags.append(f"{flag}={value}")
    if "cert" in settings:
        flags.append(f"--cert={settings['cert']}")
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        flags.append("--no-index")
    return flags


def install(folder: Path, extra: str) -> None:
    """Make the environment, unless it is there, and bring its packages to the locked versions."""
    python = str(folder / "bin" / "python")
    if not (folder / "bin" / "pip").exists():
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        if version not in PYTHONS:
            sys.exit(
                f"mmt-grid needs Python {PYTHONS[0]} to {PYTHONS[-1]}, and this is {version}. "
                "Name another, as in `make demo PYTHON=python3.12` or `python3.12 install.py`."
            )
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    # Paths are relative to the checkout, because uv splits a constraint's path at its spaces.
    pip = [python, "-m", "pip"]
    subprocess.run([*pip, "install", "-q", "--constraint", LOCK, "uv"], cwd=CHECKOUT, check=True)
    listing = subprocess.check_output([*pip, "config", "list"], text=True)
    command = [python, "-m", "uv", "pip", "install", "--python", python, "--no-cache"]
    command += uv_flags(pip_settings(listing))
    command += ["--constraint", LOCK, "--build-constraints", LOCK, "--editable", f".[{extra}]"]
    subprocess.run(command, cwd=CHECKOUT, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "folder", nargs="?", type=Path, default=CHECKOUT / ".venv", help="Default: .venv"
    )
    parser.add_argument(
        "--extra",
        choices=["cluster", "dev"],
        default="dev",
        help="`cluster` leaves out the tools for tests. Default: dev",
    )
    arguments = parser.parse_args()
    try:
        install(arguments.folder.absolute(), arguments.extra)
    except subprocess.CalledProcessError:
        sys.exit("The installation failed, for the reason above.")


if __name__ == "__main__":
    main()
