"""Data that would give a wrong result is brought into form or refused. What is left is told."""

import json
import shutil

import pytest

from mmt import api
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.trial import identity
from mmt.trial.data_folder import DataFolder
from tests.sweeps import Sweep
from tests.toys import TOY, flags, text_file, toy_config, toy_trainer, toy_trial, write_lines

SPLITS = ("train", "val", "test")


def rewrite(root, splits, change, languages=("en", "de")):
    for path in (text_file(root, split, language) for split in splits for language in languages):
        write_lines(path, map(change, read_lines(path)))


def raw(line):
    return line.replace(" .", ".").capitalize()


def texts(root):
    return {name: (s.source, s.target) for name, s in DataFolder(root).splits("en-de").items()}


def test_a_raw_test_set_gets_the_form_of_the_training_text(world, own_world, tmp_path):
    rewrite(own_world, ["test"], raw)
    result, clean = toy_trial(own_world, tmp_path / "a"), toy_trial(world, tmp_path / "b")
    assert result["scores"] == clean["scores"] and "ref:lc.norm.tok" in result["signatures"]["bleu"]
    assert "corpus's form" in result["warnings"][0]


def test_raw_text_with_no_key_is_the_trial_that_raw_cased_gives(own_world, tmp_path, trained):
    rewrite(own_world, SPLITS, raw)
    result = toy_trial(own_world, tmp_path)
    assert "as with `raw: cased`" in result["warnings"][0]
    assert "tok:13a" in result["signatures"]["bleu"]
    assert api.load(result["model"]).translator.cased
    epochs = len(trained)
    write_lines(own_world / "corpus.yaml", ["raw: cased"])
    assert toy_trial(own_world, tmp_path)["id"] == result["id"] and len(trained) == epochs


def test_a_script_without_spaces_needs_no_key(tmp_path):
    english, chinese = ["a dog runs .", "a cat sleeps ."], ["一只狗在跑。", "一只猫在睡觉。"]
    for split in ("train", "val"):
        write_lines(tmp_path / f"{split}.en", english)
        write_lines(tmp_path / f"{split}.zh", chinese)
    references = DataFolder(tmp_path).splits("en-zh")["val"].references
    assert list(references) == chinese and references.raw
    write_lines(tmp_path / "corpus.yaml", ["raw: true"])
    folder = DataFolder(tmp_path)
    assert folder.manifest_of("en-zh").characters == ["zh"]
    assert folder.splits("en-zh")["train"].target[0] == "一 只 狗 在 跑 。"
    assert "split into characters" in folder.corpus("en-zh").warnings[0]


def test_tokens_in_a_raw_corpus_are_not_tokenised_again(world, own_world):
    rewrite(own_world, ["train", "val"], raw)
    write_lines(own_world / "corpus.yaml", ["raw: true"])
    rewrite(own_world, ["test"], lambda line: line.replace("the ", "one &apos;s "), ["en"])
    found = texts(own_world)
    assert found["val"] == texts(world)["val"] and found["test"][0][0].startswith("one &apos;s ")


def test_a_test_set_that_has_lost_its_case_is_refused(own_world):
    rewrite(own_world, ["train", "val"], str.capitalize)
    with pytest.raises(InputError, match="lower-cased, and the training text is not"):
        texts(own_world)


def leak(root, count):
    for language in ("en", "de"):
        train, test = (read_lines(text_file(root, split, language)) for split in ("train", "test"))
        write_lines(text_file(root, "test", language), train[:count] + test[count:])


def test_a_test_set_that_is_in_training_is_refused(own_world, tmp_path, mmt, mmt_grid):
    leak(own_world, 16)
    sweep = Sweep(tmp_path, own_world)
    training = mmt("train", "--data", own_world, "--out", sweep.out, *flags(**TOY))
    for done in (training, mmt("check", "--data", own_world), mmt_grid(*sweep.arguments)):
        assert done.returncode == 2 and "16 of the 16 sentences" in done.stderr + done.stdout
    assert not (sweep.out / "trials").exists()
    write_lines(own_world / "corpus.yaml", ["overlap: true"])
    assert "16 of 16" in toy_trial(own_world, tmp_path)["warnings"][0]


def test_sources_that_were_trained_on_are_marked_whatever_their_translation(own_world):
    train = read_lines(text_file(own_world, "train", "en"))
    test = read_lines(text_file(own_world, "test", "en"))
    test[3], test[7] = train[0], train[1].removesuffix(" .")
    write_lines(text_file(own_world, "test", "en"), test)
    splits = DataFolder(own_world).splits("en-de")
    assert splits["test"].seen_rows == [3, 7] and splits["val"].seen_rows == []
    assert splits["test"].taken([7, 0, 3]).seen_rows == [0, 2]


def test_a_test_set_that_is_the_validation_set_is_refused(own_world, tmp_path, mmt):
    for language in ("en", "de"):
        shutil.copy(text_file(own_world, "val", language), text_file(own_world, "test", language))
    refusal = "16 of the 16 sentences in test are in val too"
    with pytest.raises(InputError, match=refusal):
        toy_trial(own_world, tmp_path)
    done = mmt("check", "--data", own_world)
    assert done.returncode == 2 and refusal in done.stdout + done.stderr
    write_lines(own_world / "corpus.yaml", ["overlap: true"])
    assert DataFolder(own_world).splits("en-de")["test"].seen_rows == list(range(16))


def test_a_warning_reaches_the_result_the_verdict_and_the_report(
    own_world, tmp_path, mmt, mmt_grid
):
    leak(own_world, 2)
    sweep = Sweep(tmp_path, own_world, products={"fusion": "gated"}, controls=["text_only"])
    folder = sweep.train_here()[0]
    printed = mmt_grid(*sweep.arguments, "--report-only").stdout
    (verdict,) = json.loads((sweep.out / "spaces/toy/verdicts.json").read_text())
    shown = json.loads(mmt("show", folder.id, "--out", sweep.out, "--json").stdout)
    for place in (folder.result()["warnings"], shown["warnings"], verdict["warnings"], printed):
        assert str(place).count("2 of 16 source sentences in test") == 1
    assert sweep.page().count("2 of 16 source sentences in test") == 1


def test_a_pretrained_model_that_cannot_write_the_text_is_refused(own_world, tmp_path, tiny):
    rewrite(own_world, SPLITS, lambda line: line.replace("der ", "žer "), ["de"])
    with pytest.raises(InputError, match=r"cannot write .* lacks ž"):
        toy_trial(own_world, tmp_path, backbone=tiny("t5"))
    assert not (tmp_path / "trials").exists()


def test_a_pretrained_model_is_scored_again_only_where_its_form_was_misjudged(
    own_world, tiny, monkeypatch
):
    def identities():
        config = toy_config(backbone=tiny("t5"))
        with monkeypatch.context() as as_released:
            as_released.setattr(identity, "_scored_in_new_form", lambda *_: [])
            before = identity.identify(config, DataFolder(own_world))
        return before, identity.identify(config, DataFolder(own_world))

    write_lines(own_world / "corpus.yaml", ["raw: true"])
    before, now = identities()
    assert now == before
    rewrite(own_world, SPLITS, lambda line: line.removesuffix(" ."))
    before, now = identities()
    assert now.trial != before.trial and now.stages == before.stages


def test_a_pretrained_model_without_its_tokeniser_is_refused(world, tmp_path, tiny):
    kept = shutil.ignore_patterns("tokenizer*")
    folder = shutil.copytree(tiny("t5").removeprefix("hf:"), tmp_path / "model", ignore=kept)
    with pytest.raises(InputError, match=r"has no tokeniser.*tokenizer.json"):
        toy_trial(world, tmp_path, backbone=f"hf:{folder}")


@pytest.mark.parametrize("pair", ["en-de", "fr-en"])
def test_a_model_gives_multi30ks_raw_lines_their_tokens_and_leaves_those(real_data, pair):
    root = real_data / "multi30k-pictured"
    translator = toy_trainer(root, pair=pair, merges=500).translator
    task = real_data / "multi30k/data/task1"
    tokens = read_lines(task / f"tok/test_2017_flickr.lc.norm.tok.{pair[:2]}")
    for lines in (tokens, read_lines(task / f"raw/test_2017_flickr.{pair[:2]}.gz")):
        assert [translator.prepared(line, 0, raw=False) for line in lines] == tokens


def test_checking_one_fusion_warns_only_of_the_features_that_it_reads(own_world, mmt):
    for path in own_world.glob("features_*/*-patches.npy"):
        path.unlink()

    def warns(**keys):
        done = mmt("check", "--data", own_world, *flags(**keys))
        return "region" in done.stdout + done.stderr

    assert warns() and warns(fusion="doubly_attentive") and not warns(fusion="gated")
