"""Without --trust-code, nothing in a model's folder is run."""

import json
import shutil
from pathlib import Path

import pytest

from tests.toys import toy_trial

SENTENCE = b"y\nthe singer .\n"  # a prompt would take the first line for its answer


@pytest.fixture(scope="module")
def trained(world, bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("trust")
    return toy_trial(world, out, fusion="rmmt_static", bert=bert, objective="a2c")["model"]


@pytest.fixture
def model(trained, tmp_path, monkeypatch):
    """With code beside it that leaves a mark when it runs."""
    folder = Path(shutil.copytree(trained, tmp_path / "model"))
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
    code += "from transformers import BertConfig, BertModel, BertTokenizer\n"
    for place in (folder, folder / "pool/bert"):
        (place / "x.py").write_text(code)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    return folder


def edit(path, change):
    stored = json.loads(path.read_text())
    stored.get("config", stored).update(change)
    path.write_text(json.dumps(stored))


@pytest.mark.parametrize("key", ["fusion", "backbone", "objective", "reward"])
def test_no_spelling_of_a_plug_in_runs_it(model, mmt, key):
    for value in ["x.py", "x.py ", " x.py\n", "x.py\u00a0", "x.py:A", "x:A", "x : A", ["x.py"]]:
        edit(model / "model.json", {key: value})
        done = mmt("translate", model, stdin=SENTENCE)
        assert not (model.parent / "ran").exists()
        if isinstance(value, str):
            assert ("pass --trust-code" in done.stderr) == (key in ("fusion", "backbone"))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"auto_map": {"AutoConfig": "x.BertConfig", "AutoModel": "x.BertModel"}}),
        ("config.json", {"auto_map": {"AutoConfig": "x.BertConfig"}, "model_type": "mine"}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["x.BertTokenizer", None]}}),
        ("config.json", {"attn_implementation": "someone/kernel"}),
    ],
)
def test_a_bert_runs_no_code_and_asks_no_question(model, mmt, file, change):
    expected = mmt("translate", model, stdin=SENTENCE).stdout
    edit(model / "pool/bert" / file, change)
    done = mmt("translate", model, stdin=SENTENCE)
    assert not (model.parent / "ran").exists()
    if "model_type" in change:
        assert done.returncode == 2 and "--trust-code" in done.stderr and not done.stdout
    else:
        assert done.stdout == expected
