"""The imports that the README and the docs show. `tests/plugins` runs their examples whole."""

import re
from pkgutil import resolve_name

import pytest

from tests.toys import ROOT

PAGES = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
IMPORTS = sorted(set(re.findall(r"^from (mmt[\w.]*) import ([\w, ]+)$", PAGES, re.MULTILINE)))
DOTTED = sorted(set(re.findall(r"`((?:mmt|api)\.[\w.]+)", PAGES)))


@pytest.mark.parametrize(("module", "names"), IMPORTS)
def test_an_import_that_the_docs_show_works(module, names):
    exec(f"from {module} import {names}", {})


@pytest.mark.parametrize("name", DOTTED)
def test_a_name_that_the_docs_show_exists(name):
    assert resolve_name(name if name.startswith("mmt.") else f"mmt.{name}")
