"""A corpus that keeps its case, and has several references."""

from pathlib import Path

import pytest
import sacrebleu

from mmt.data.text import read_lines
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import identify
from tests.data.distributed import pairs, write_sides
from tests.toys import toy_config, toy_trial, write_lines


def as_raw(line):
    return line.replace(" .", ".").title()


def test_a_cased_model_writes_raw_text_and_is_scored_as_sacrebleu_would(tmp_path, mmt):
    write_sides(root := tmp_path / "data", "{}.{}", change=as_raw)
    english, german = (
        [as_raw(line) for line in side] for side in zip(*pairs("train"), strict=True)
    )
    shorter = [line.partition(" ")[2] for line in german]
    write_lines(root / "test.en", english), write_lines(root / "test.de", shorter)
    write_lines(root / "corpus.yaml", ["raw: cased"])
    alone = identify(toy_config(), DataFolder(root))
    write_lines(root / "test.ref2.de", german)
    both = identify(toy_config(), DataFolder(root))
    assert alone.trial != both.trial and alone.stages == both.stages

    settings = {
        "max_epochs": 15,
        "learning_rate": 0.01,
        "dropout": 0,
        "batch_sentences": 4,
        "width": 32,
    }
    result = toy_trial(root, tmp_path / "out", **settings)
    written = read_lines(Path(result["folder"], "hypotheses/test.txt"))
    assert all(line == as_raw(line) for line in written) and written[0].endswith(".")
    metric = sacrebleu.BLEU(smooth_method="none")
    expected = metric.corpus_score(written, [shorter, german]).score
    assert expected > 0 and result["scores"]["test"]["bleu"] == pytest.approx(expected)
    assert result["signatures"]["bleu"].split("; ")[-1] == f"test: {metric.get_signature()}"
    done = mmt("translate", result["model"], "--input", root / "test.en")
    assert done.stdout.splitlines() == written and not done.stderr
