"""The runs in docs/reproduction/ bear out the page, and today's commands would repeat them."""

import json
import re
from pathlib import Path

import pytest

from mmt.resolve import restore
from mmt.support.files import read_json
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from tests.toys import text_file

DOCS = Path(__file__).parents[2] / "docs"
RUNS = pytest.mark.parametrize(
    "run", sorted((DOCS / "reproduction").iterdir()), ids=lambda r: r.name
)


@RUNS
def test_the_translations_give_the_score_on_the_page(real_data, mmt, run):
    reference = text_file(real_data / "multi30k", "test_2016_flickr", "de")
    translations = run / "test_2016_flickr.txt"
    done = mmt("score", "--ref", reference, translations, "--metrics", "bleu", "--json")
    page = (DOCS / "reproduction.md").read_text()
    (stated,) = re.findall(rf"\(reproduction/{run.name}\).*\*\*([\d.]+)\*\*", page)
    assert f"{json.loads(done.stdout)[0]['bleu']:.2f}" == stated


@RUNS
def test_the_config_still_has_its_id(real_data, run):
    stored = read_json(run / "config.json")
    identity = identify(restore(stored["config"]), DataFolder(real_data / "multi30k"))
    assert identity.trial == stored["id"]
