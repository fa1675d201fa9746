"""The methods of each kind of experiment say what happened in it, and nothing that did not."""

import shutil
from dataclasses import replace

import pytest

from grid.analysis.findings import find
from grid.records import recorded_results
from grid.report.methods import Methods, procedure
from grid.report.methods.fusions import FUSION_WORDS
from grid.report.methods.kinds import account_of
from mmt.auditing.options import AuditConfig
from mmt.fusions import FUSIONS
from mmt.store.folders import Store
from mmt.store.launches import recorded_launches
from tests.experiments import KINDS, experiments, painted, run_pending  # noqa: F401
from tests.planted import cheaply, plant, plant_all
from tests.sweeps import Sweep
from tests.toys import ROOT, TOY, history_of, plug_in, text_file, toy_trial, write_lines

OF_OUR_TRAINING = ["AdamW", "learning rate", "epoch", "label smoothing", "warm-up"]
WRONG_IMAGES = "we gave each sentence another sentence's image"
# By kind: what its paragraph must say, and what neither that nor its tables may say.
TRUE_AND_FALSE = {
    "trained": (
        [
            "generated feature vectors",
            "96 training sentences",
            "12 epochs (72 updates)",  # 96 sentences, 16 at a time
            "rose linearly to 0.02 over 4 updates and then fell",
            "2 random seeds",
            "The noise control was",
            "The shuffled control was",
            WRONG_IMAGES,
            "with the text-only baseline, the noise control and the shuffled control, in BLEU",
            "between seeds",
            "a margin of 0.5 BLEU",
        ],
        ["pretrained", "A2C", "mask", "unfinished", "patience", "max_updates", "we chose"],
    ),
    "pretrained": (
        [
            "with its own tokeniser",
            "For the trained systems, the pretrained attention layers were adapted with LoRA",
            "For the unadapted system, the pretrained weights were used as released",
            "greedy search",
        ],
        ["whole words", "merges", "from scratch", "Transformer", "control was", "length_penalty"],
    ),
    "a2c": (
        [
            "For the A2C systems, a critic was then trained alone for 1 epoch",
            "actor-critic (A2C) for 2 epochs (4 updates)",
            "The learning rate stayed at 0.001",
        ],
        ["Transformer", "warm-up", "warmup_updates", "beam search", "halve_from_epoch", "noise"],
    ),
    "tuned": (
        ["For 3 of the systems we chose the learning rate (among 0.002 and 0.02) by validation"],
        ["shuffled", "1001", "unfinished"],
    ),
    "masked": (
        [
            "All but the first 2 words of each source sentence were hidden",
            "82 training sentences",
            "14 sentences in the set “held_out”. The set “held_out” was taken out of the training",
            "training ended within a warm-up of 2,000 updates",
            "a single random seed",
        ],
        ["then fell", "between seeds"],
    ),
    "audit": (
        [
            "We audited the program seeing.py",
            "with another sentence's image (3 random shuffles)",
            "the right images against those with no image and those with other sentences' images",
        ],
        [*OF_OUR_TRAINING, "raining", "seeds", "alidation", "text-only", "Precision", "Hardware"],
    ),
    "outside": (
        [
            "each trained by an external training program",
            "The noise control was",
            "2 random seeds",
            WRONG_IMAGES,
        ],
        [*OF_OUR_TRAINING, "Transformer", "beam", "NLL", "Precision", "Hardware", "torch"],
    ),
    "mixture": (
        [
            "For the Transformer system, translations came from beam search of width 3",
            "For the system built on t5, translations came from beam search of width 2",
            "For the LSTM system, translations came from greedy search",
            "For the audited system, only the first 6 sentences",
        ],
        ["Translations came", "Only the first", "We minimised", "baseline", "LoRA"],
    ),
    "part_finished": (
        [
            "unfinished: 4 of the 8 runs",
            "2 of 4 planned systems",
            "with the text-only baseline, in",
        ],
        ["noise", "shuffled", "evaluated 4"],
    ),
}


def methods_of(results):
    return Methods(results, find(results))


def everything_in(methods):
    tables = [table.text() for table in methods.tables.values()]
    return "\n".join([methods.paragraph, *tables, *methods.origin])


def listed_keys(methods):
    table = methods.tables["settings"]
    return {row.cells[table.names.index("key")] for row in table.rows} - {""}


@pytest.mark.parametrize("kind", KINDS)
def test_the_methods_say_nothing_false_of_their_kind(experiments, kind):  # noqa: F811
    results = experiments(kind)
    methods = methods_of(results)
    true, false = TRUE_AND_FALSE[kind]
    assert [words for words in true if words not in methods.paragraph] == []
    false = [*false, "real images", "{systems}", str(results.experiment.store.root.parent)]
    assert [words for words in false if words in everything_in(methods)] == []
    assert "=" not in methods.paragraph
    assert methods.text.startswith(methods.paragraph) and "mmt-grid --space" in methods.text


def test_each_shipped_fusion_has_words_that_name_only_its_own_keys():
    assert FUSION_WORDS.keys() == FUSIONS.keys()
    for name, words in FUSION_WORDS.items():
        assert "{" not in words.clause.format_map(vars(FUSIONS[name].options()))


@pytest.mark.parametrize(
    ("keys", "name", "unsaid"),
    [
        ({"audit": "hf:lab/seer"}, "the vision-language model lab/seer", "served"),
        (
            {"audit": "http://127.0.0.1/v1", "served_model": "x"},
            "the served chat model x",
            "greedy",
        ),
        ({"audit": "/moved/1a2b/model"}, "the saved model 1a2b", "prompt"),
    ],
)
def test_each_kind_of_audited_system_is_named(experiments, keys, name, unsaid):  # noqa: F811
    """The program's stored trial stands in for each, so that no model is run and no call made."""
    (runs,) = experiments("audit").systems
    system = replace(runs.system, settings=AuditConfig.of(keys).flat())
    cells = [replace(cell, system=system) for cell in runs.cells]
    account = account_of(runs.experiment.group(cells))
    said = " ".join(statement.words for statement in account.statements())
    assert f"we audited {name} " in said and unsaid not in said
    assert ("audit" in account.idle_keys()) == ("served_model" in keys)


def test_a_control_with_retrieval_says_what_it_replaces(world, tmp_path):
    methods = planted(tmp_path, world, products={"fusion": "uvr"}, controls=["noise"])
    assert "up to 3 training images" in methods.paragraph
    assert "A control with retrieval searched among the original images" in methods.paragraph
    assert "replaced each retrieved image" in methods.paragraph
    assert WRONG_IMAGES not in methods.paragraph


def test_output_files_are_described_as_supplied_and_not_as_trained(world, tmp_path, mmt):
    references = text_file(world, "test", "de")
    files = {}
    for words, flag in enumerate(["--text-only", "--noise", "--right"], start=5):
        lines = [" ".join(line.split()[:words]) for line in references.read_text().splitlines()]
        files[flag] = write_lines(tmp_path / f"{words}.de", lines)
    images = write_lines(tmp_path / "images.txt", [f"{row // 2}.jpg" for row in range(len(lines))])

    def paragraph(out, *more):
        flags = [word for pair in files.items() for word in pair]
        assert mmt("audit", "--ref", references, *flags, "--out", out, *more).returncode == 0
        (text,) = out.glob("spaces/*/methods.txt")
        return text.read_text().partition("\n")[0]

    said = paragraph(tmp_path / "out")
    assert "We scored the outputs of the multimodal model (1 run), the text-only baseline" in said
    unknown = [*OF_OUR_TRAINING, "seed", "Gaussian", "shuffled", "English", "share an image"]
    assert [words for words in unknown if words in said] == []
    assert "share an image" in paragraph(tmp_path / "grouped", "--image-list", images)


def planted_paragraph(tmp_path, world, wanted=lambda cell: True, **space):
    controlled = {"products": {"fusion": "gated"}, "controls": ["text_only", "noise"]}
    plan = Sweep(tmp_path, world, **controlled | space, metrics=[]).plan()
    for cell in filter(wanted, plan.cells):
        plant(cell, cell.settings.get("features") == "resnet", 1)
    with cheaply():
        return methods_of(plan.results()).paragraph


def test_the_systems_with_fewer_seeds_are_named(world, tmp_path):
    def is_wanted(cell):
        return cell.seed == 1 or "features" in cell.settings

    said = planted_paragraph(tmp_path, world, is_wanted, seeds=[1, 2, 3])
    assert "For the text-only system, we ran training once" in said
    assert "For the multimodal systems, we repeated training with 3 random seeds" in said


@pytest.mark.parametrize("is_pooled", [True, False])
def test_a_verdict_on_the_validation_set_says_why_that_is_fair(world, tmp_path, is_pooled):
    space = {"fixed": TOY | {"max_epochs": 1}, "controls": ["text_only"], "metrics": []}
    space |= {"products": {"fusion": ["gated", "balanced"]}, "pool_validation": is_pooled}
    plan = Sweep(tmp_path, world, **space).plan()
    run_pending(plan)
    results = plan.results()
    findings = find(results)
    for finding in findings.verdicts:
        said = " ".join(procedure._validation_sentences(finding))
        assert ("Nothing had been chosen on the validation set" in said) == is_pooled


def finished(tmp_path, data, **space):
    plan = Sweep(tmp_path, data, **space).plan()
    run_pending(plan)
    return methods_of(plan.results())


OTHER_VALUES = {
    "size": "small",
    "halve_from_epoch": 7,
    "initial_rate": 0.01,
    "warmup_updates": 1,
    "max_updates": 500,
    "patience": 5,
    "validate_bleu": True,
    "length_penalty": 0,
    "average_last": 5,
    "audit_shuffles": 2,
    "min_test_sentences": 1,
    "mask": "none",
}


@pytest.mark.parametrize("keys", [{}, {"schedule": "plateau", "beam": 1, "max_epochs": 1}])
def test_a_setting_that_the_table_leaves_out_changes_no_result(world, tmp_path, keys):
    methods = finished(tmp_path, world, fixed=TOY | keys)
    before = toy_trial(world, tmp_path / "before", **keys)
    left_out = before["config"].keys() - listed_keys(methods) - {"seed"}
    assert {"size", "max_updates", "patience", "audit_shuffles"} < left_out

    changes = {key: OTHER_VALUES[key] for key in left_out}
    after = toy_trial(world, tmp_path / "after", **keys | changes)
    assert after["id"] != before["id"] and after["scores"] == before["scores"]


def test_runs_that_stopped_early_or_halved_their_rate_say_so(world, tmp_path):
    keys = {"schedule": "plateau", "halve_from_epoch": 1, "learning_rate": 0.3}
    keys |= {"patience": 2, "max_epochs": 50}
    methods = finished(tmp_path, world, fixed=TOY | keys)
    last = history_of(toy_trial(world, tmp_path / "again", **keys))[-1]
    assert last["epoch"] < 50 and last["learning_rate"] < 0.3
    assert f"for {last['epoch']} epochs ({last['update']} updates)" in methods.paragraph
    assert "had not improved for 2 epochs" in methods.paragraph
    assert "halved whenever validation loss rose" in methods.paragraph
    assert {"patience", "halve_from_epoch"} <= listed_keys(methods)
    assert "max_epochs" not in listed_keys(methods)


def test_a_plug_in_is_named_by_its_file_and_its_options_are_listed(world, tmp_path):
    body = """
    class Keys(Options):
        audit: str = "{thorough}"

    class Mine(Fusion):
        options = Keys
    """
    plug_in(tmp_path, body, "my {own}.py")
    methods = finished(tmp_path, world, fixed=TOY, products={"fusion": "my {own}.py"})
    assert "The fusion was the one defined in my {own}.py." in methods.paragraph
    assert "{thorough}" in methods.tables["settings"].text()
    assert "audited" not in methods.paragraph and str(tmp_path) not in everything_in(methods)


def planted(tmp_path, data, **space):
    with cheaply():
        plan = plant_all(Sweep(tmp_path, data, **space).plan(), lambda cell: plant(cell, 0))
        return methods_of(plan.results())


def test_a_mask_or_a_setting_of_some_systems_is_not_stated_for_all(world, tmp_path):
    products = {"mask": ["none", "colors"], "weight_decay": [0, 0.1]}
    methods = planted(tmp_path, world, products=products)
    assert "For the systems with mask=colors, the colour words" in methods.paragraph
    assert "weight decay 0 or 0.1, depending on the system" in methods.paragraph
    assert "hidden from some of the systems" in methods.subject.title
    own_settings = [row.cells[2] for row in methods.tables["systems"].rows]
    assert "weight_decay=0.1, mask=colors" in own_settings and "weight_decay=0" in own_settings


def test_a_corpus_takes_the_name_that_its_manifest_gives(own_world, tmp_path):
    (own_world / "corpus.yaml").write_text("name: Toy30k (Doe, 2020)")
    methods = planted(tmp_path, own_world, products={"fusion": "gated"})
    assert methods.paragraph.startswith("We used Toy30k (Doe, 2020), translating from English to")
    assert methods.subject.is_generated


@pytest.mark.parametrize(
    ("folder", "pair", "name"),
    [
        ("multi30k", "en-de", "Multi30k"),
        ("multi30k", "fr-cs", "Multi30k"),
        ("multi30k-pictured", "en-de", "the corpus “moved”"),  # a part, whose scores differ
    ],
)
def test_multi30k_is_recognised_by_its_text(real_data, tmp_path, folder, pair, name):
    shutil.copytree(real_data / folder / "data/task1", tmp_path / "moved/data/task1")
    plan = Sweep(tmp_path, tmp_path / "moved", fixed={"pair": pair}).plan()
    subject = methods_of(plan.results()).subject
    assert subject.corpus == name and not subject.is_generated


@pytest.mark.parametrize(
    ("stored", "said", "unsaid"),
    [
        ("second/audit", "We audited the program painter.py", "raining"),
        ("second/tuned", "we chose the", "real images"),
        ("third/grid", "25 epochs (75 updates)", "real images"),
    ],
)
def test_launches_of_earlier_releases_are_described(tmp_path, stored, said, unsaid):
    store = Store(shutil.copytree(ROOT / "tests/stored" / stored / "out", tmp_path / "out"))
    methods = methods_of(recorded_results(recorded_launches(store)[0], store))
    assert said in methods.paragraph and unsaid not in everything_in(methods)
