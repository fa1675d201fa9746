"""The lock, and how install.py follows pip's settings."""

import os
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import install
from tests.toys import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]


def locked_versions():
    versions = {}
    for line in (ROOT / install.LOCK).read_text().splitlines():
        if not line.startswith("#"):
            pin = Requirement(line)  # which refuses a line that names an index or a path
            (exact,) = pin.specifier
            assert exact.operator == "=="
            versions[pin.name] = exact.version
    return versions


def test_the_lock_has_a_version_of_everything_that_the_project_asks_for():
    asked = ["uv", *PROJECT["dependencies"], *PYPROJECT["build-system"]["requires"]]
    for extra in PROJECT["optional-dependencies"].values():
        asked += extra
    versions = locked_versions()
    for requirement in map(Requirement, asked):
        if requirement.name != PROJECT["name"]:
            version = versions.get(canonicalize_name(requirement.name))
            assert version and version in requirement.specifier, "Run `make lock`."


def test_the_installer_accepts_the_pythons_that_the_project_does():
    allowed = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    assert tuple(allowed) == install.PYTHONS


def test_uv_is_given_the_settings_that_pip_would_use(tmp_path):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = file:///overridden\nfind-links =\n  /one\n  /two\n"
        "[download]\nno-index = true\n"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    environment["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    environment["PIP_INDEX_URL"] = "file:///mirror"
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.check_output(command, env=environment, text=True)

    flags = install.uv_flags(install.pip_settings(listing))
    assert {"--index-url=file:///mirror", "--find-links=/one", "--find-links=/two"} <= set(flags)
    assert "--index-url=file:///overridden" not in flags and "--no-index" not in flags
