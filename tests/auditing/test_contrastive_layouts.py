"""A contrastive set reads the same in CoMMuTE's layout and in DejaVu's."""

import json
import shutil

import pytest

from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.trial.contrastive_set import ContrastiveSet
from tests.auditing.test_benchmarks import NAMES, SOURCES, TARGETS, as_dejavu, benchmark
from tests.toys import toy_trial, write_lines


def test_dejavus_incorrect_translation_is_the_partners_correct_one(tmp_path):
    contrastive = ContrastiveSet(str(benchmark(tmp_path, as_dejavu)), None, None)
    swapped = [TARGETS[row ^ 1] for row in range(len(TARGETS))]
    assert contrastive.sentences("en-lb") == (SOURCES, TARGETS, swapped)
    assert read_lines(contrastive.image_list("en-lb")) == NAMES
    assert all(contrastive.photo_source("en-lb").hashes(NAMES))


def test_commute_is_read_as_its_files_have_it(real_data):
    files = [
        real_data / "commute/en-de" / name for name in ("src.en", "correct.de", "incorrect.de")
    ]
    sentences = ContrastiveSet(str(real_data / "commute"), None, None).sentences("en-de")
    assert list(sentences) == [read_lines(path) for path in files]


def test_an_ordinary_corpus_is_refused(painted):
    with pytest.raises(InputError, match="holds no contrastive set"):
        ContrastiveSet(str(painted), None, None).sentences("en-de")


def test_a_model_scores_the_same_in_both_layouts(world, tmp_path, mmt):
    commute, dejavu = world / "contrastive", tmp_path / "dejavu"
    sources = read_lines(commute / "src.en")
    write_lines(dejavu / "test.en", sources)
    shutil.copy(commute / "correct.de", dejavu / "test.de")
    write_lines(dejavu / "image_splits/test.txt", [f"{row}.jpg" for row in range(len(sources))])

    model = toy_trial(world, tmp_path / "out", fusion="gated")["model"]
    features = ["--features", commute / "pooled.npy"]
    first, second = (
        json.loads(mmt("contrast", model, "--data", folder, *features).stdout)
        for folder in (commute, dejavu)
    )
    assert first == second and first["sentences"] == len(sources)
