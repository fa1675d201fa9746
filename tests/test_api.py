"""The Python interface leaves its caller's process alone, and refuses bad input at once."""

import json

import numpy as np
import pytest

from mmt import api
from mmt.errors import InputError
from mmt.resolve import resolve
from tests.toys import ROOT, TOY, command, feature_file, flags, text_file

CALLER = """
import json, os, random, sys
import numpy as np, torch, transformers
from transformers import AutoModel, AutoTokenizer, BertModel
from mmt import api
import scipy.stats, sklearn.feature_extraction.text, torch._dynamo

def state():
    return [
        torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(),
        torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.enabled,
        sys.float_info.min / 2, dict(os.environ), transformers.logging.get_verbosity(),
    ]

torch.set_num_threads(2)
before = state()
model = api.load(api.train(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))["model"])
model.translate(["the singer ."])
print(state() == before, int((torch.full([2**20], 1e-30) * 1e-10 == 0).sum()))
"""


def test_training_loading_and_translating_change_nothing_in_the_process(world, bert, tmp_path):
    settings = json.dumps(TOY | {"fusion": "rmmt", "bert": bert, "max_epochs": 1})
    assert command("-c", CALLER, world, tmp_path, settings, cwd=ROOT).stdout == "True 0\n"


def test_bad_arguments_get_a_message(world, tmp_path):
    model = api.load(api.train(world, tmp_path, **TOY, fusion="gated")["model"])
    features, sentences = np.load(feature_file(world, "test"))[:3], ["", "the .", "a ."]
    holed, huge = features.copy(), features.astype(np.float64)
    holed[[0, 2], 5], huge[1, 0] = np.nan, 1e300
    cases = [
        ("sentence 3 are not finite", {"features": holed}),
        ("sentence 2 are not finite", {"features": huge}),
        ("must be numbers", {"features": [[1], [2, 3], []]}),
        ("beam must be a whole number from 1 to 1000", {"features": features, "beam": 10**9}),
        ("n_best must be", {"features": features, "n_best": 0}),
    ]
    for message, arguments in cases:
        with pytest.raises(InputError, match=message):
            model.translate(sentences, **arguments)
    with pytest.raises(InputError, match="Sentence 2 is not text"):
        model.translate(["a", np.nan], features[:2])


def test_a_misspelt_answer_about_changed_files_is_refused(world, tmp_path):
    with pytest.raises(InputError, match="if_changed"):
        api.train(world, tmp_path, if_changed="re-run", **TOY)


def test_features_in_another_order_or_from_other_weights_are_refused(world, tmp_path):
    model = api.load(api.train(world, tmp_path, **TOY, fusion="gated")["model"])
    sentences = text_file(world, "test", "en").read_text().splitlines()
    features = np.load(feature_file(world, "test"))
    assert len(model.translate(sentences[::-1], features[::-1])) == 16
    for wrong, message in [(features[::-1], "another order"), (9 * features, "other weights")]:
        with pytest.raises(InputError, match=f"{message}.*any_features=True"):
            model.translate(sentences, wrong)
        assert len(model.translate(sentences, wrong, any_features=True)) == 16


@pytest.mark.parametrize(
    "setting",
    ["length_penalty=500", "output_ratio=1e9", "layers=100000", "learning_rate=1e300"],
)
def test_an_absurd_value_is_refused(setting):
    with pytest.raises(InputError, match="it can be at most"):
        resolve(dict([setting.split("=")]))


def test_a_huge_model_is_counted_without_being_built(world, tmp_path, mmt):
    settings = flags(width=2**20, feed_forward=1, layers=1, merges=0)
    done = mmt("train", "--data", world, *settings, "--dry-run")
    assert json.loads(done.stdout)["parameters"] // 2**40 == 12 and "GB to train" in done.stderr
    done = mmt("train", "--data", world, "--out", tmp_path, *settings)
    assert done.returncode == 2 and "GB to train" in done.stderr


def test_a_key_that_does_nothing_is_told_of(world, tmp_path, capsys):
    api.train(world, tmp_path, **TOY, size="base", objective="a2c", joint_epochs=9)
    told = capsys.readouterr().err
    assert ", size" in told and "mlp_width" in told and "so joint_epochs is 2" in told


def test_a_cut_table_of_results_is_refused(tmp_path):
    text, path = 'id,name,bleu\n12e4,"a, b",31.25\n', tmp_path / "spaces/mine/results.csv"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert api.results("mine", tmp_path) == [{"id": "12e4", "name": "a, b", "bleu": 31.25}]
    for length in range(len(text)):
        path.write_text(text[:length])
        with pytest.raises(InputError, match=r"results\.csv is damaged.*--report-only"):
            api.results("mine", tmp_path)


def test_a_trials_history_is_what_it_stored(world, tmp_path):
    result = api.train(world, tmp_path, **TOY)
    history = api.history(result["id"][:6], tmp_path)
    assert [row["epoch"] for row in history] == [0, 1, 2]
    assert history[-1]["valid_nll"] < history[0]["valid_nll"]
