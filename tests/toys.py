"""Small models and helpers that many tests share."""

import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from mmt.backbones import BACKBONES
from mmt.fusions import FUSIONS
from mmt.resolve import resolve
from mmt.speed.hardware import Hardware
from mmt.store.folders import Store, TrialFolder
from mmt.training.trainer import Trainer
from mmt.trial.build import assemble, make_trainer
from mmt.trial.data_folder import DataFolder
from mmt.trial.plugin_check import SENTENCES
from mmt.trial.run import run_trial

ROOT = Path(__file__).parent.parent
CPU = Hardware(torch.device("cpu"))
IMPORTS = """import torch
from torch import nn
from mmt.backbones import *
from mmt.config import Options
from mmt.fusions import *
from mmt.objectives import *
from mmt.scoring.rewards import SentenceReward
"""
TOY = {
    "layers": 1,
    "width": 16,
    "feed_forward": 32,
    "heads": 2,
    "mlp_width": 16,
    "bert_width": 16,
    "retriever_width": 8,
    "retriever_epochs": 2,
    "retrieved": 3,
    "merges": 0,
    "batch_tokens": 384,
    "batch_sentences": 32,
    "batches_per_update": 1,
    "warmup_updates": 4,
    "max_epochs": 2,
    "average_last": 2,
    "beam": 2,
    "audit_shuffles": 1,
    "rollout_sentences": 32,
    "rollout_tokens": 12,
}


def toy_config(**settings):
    return resolve(TOY | settings)


def toy_trainer(data, retrievers=None, hardware=CPU, **settings):
    config, folder = toy_config(**settings), DataFolder(data)
    translator, banks = assemble(config, folder, retrievers, hardware.device)
    return make_trainer(translator, folder.text(config), banks, hardware)


def toy_trial(data, out, hardware=CPU, **settings):
    return run_trial(toy_config(**settings), DataFolder(data), Store(out), hardware)


@contextmanager
def counting_epochs():
    """Gives the stage of each epoch that is trained in this process, apart from rehearsals."""
    stages, real = [], Trainer._epoch

    def epoch(trainer, stage, *more):
        if len(trainer.rows) > SENTENCES:
            stages.append(stage.name)
        return real(trainer, stage, *more)

    with patch.object(Trainer, "_epoch", epoch):
        yield stages


def flags(**settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def command(*arguments, stdin=None, **options):
    """Run Python with these arguments, as a user's shell would."""
    arguments = [sys.executable, *map(str, arguments)]
    done = subprocess.run(arguments, input=stdin, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write_bert(folder, world):
    """A real BERT, tiny and untrained."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = sorted(set(" ".join(DataFolder(world).splits("en-de")["train"].source).split()))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.5,
    )
    BertModel(config).save_pretrained(folder)
    return str(folder)


def text_file(world, split, language):
    return world / f"data/task1/tok/{split}.lc.norm.tok.{language}"


def feature_file(world, split, layer="avgpool"):
    return world / f"features_resnet50/{split}-resnet50-{layer}.npy"


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def history_of(result):
    """Without the times, which never repeat."""
    rows = TrialFolder(Path(result["folder"])).history()
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def documented(name, folder):
    """The example in the docs that defines this class, saved as a file."""
    pages = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    (source,) = [
        s for s in re.findall(r"```python\n(.*?)```", pages, re.S) if f"class {name}(" in s
    ]
    assert source.count("\n") < 50
    path = folder / f"{'_'.join(re.findall('[A-Z][a-z]*', name)).lower()}.py"
    path.write_text(source)
    return path


def plug_in(folder, body, name="mine.py"):
    """A user's file, with the usual imports."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(IMPORTS + textwrap.dedent(body))
    return str(folder / name)


SYSTEMS = [(b, f) for b in BACKBONES for f in FUSIONS if not FUSIONS[f].unfit(BACKBONES[b])]
# The Transformer with each fusion, and the LSTM with one of each way to reach it.
MAIN_SYSTEMS = [
    (backbone, fusion)
    for backbone, fusion in SYSTEMS
    if backbone == "transformer" or fusion in ("none", "concat_mlp", "doubly_attentive", "rmmt")
]


def slow_but_for(quick, cases):
    """Cases to parametrize with, of which those that repeat the quick ones are marked slow."""
    return [
        case if case in quick else pytest.param(*case, marks=pytest.mark.slow) for case in cases
    ]
