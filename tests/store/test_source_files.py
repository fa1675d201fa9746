"""A file's hash follows what it does, and not how it is explained or laid out."""

import pytest

from mmt.store.source_files import BYSTANDERS, describe_file, source_files

PYTHON = '''"""A module."""
from mmt.model import search
from . import kernels

class Scale:
    def apply(self, value: float, *, width=3) -> str:
        """Scale it."""
        return f"{value * 2:>{width}} of {None!r}" + "#1"  # twice
'''
C = '/* Adds. */\n#define N 4\nint add(int a) { return a + N; } // at once\nchar *s = "a//b";\n'
FILES = {"mmt/speed/scale.py": PYTHON, "mmt/speed/c/add.c": C}


def hashes_after(old, new):
    assert any(old in text for text in FILES.values())
    texts = {name: text.replace(old, new) for name, text in FILES.items()}
    return [describe_file(name, text.encode())["hash"] for name, text in texts.items()]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# twice", "# two times"),
        ('"""Scale it."""', ""),
        ("A module.", "Scaling."),
        ("(self, ", "(\n self,\n "),
        ("\n", "\r\n"),
        ("/* Adds. */", "/* Adds\n four. */\n"),
        ("// at once", ""),
    ],
)
def test_comments_docstrings_and_layout_do_not_count(old, new):
    assert hashes_after(old, new) == hashes_after("", "")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* 2", "* 2.0"),
        ("#1", "#2"),
        ("!r", ""),
        ("search", "mixture"),
        ("N 4", "N 5"),
        ("//b", "//c"),
    ],
)
def test_anything_else_does(old, new):
    assert hashes_after(old, new) != hashes_after("", "")


def test_a_hash_is_the_same_in_every_version_of_python():
    """The release's record is written with one version, and read with any."""
    assert hashes_after("", "")[0] == "2666a2aed54acb59"


def test_relative_imports_are_followed_too():
    imports = describe_file("mmt/speed/scale.py", PYTHON.encode())["imports"]
    assert imports == ["mmt.model.search", "mmt.speed.kernels"]


def test_each_file_that_is_left_out_by_name_exists():
    for start in BYSTANDERS:
        assert any(name.startswith(start) for name in source_files()), start
