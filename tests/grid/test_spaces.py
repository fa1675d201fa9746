"""Spaces and keys: what they span, and how they are refused."""

import json

import numpy as np
import pytest

from grid.plan.plan import Plan
from grid.plan.warnings import key_warnings
from grid.space_files import SHIPPED, read_space
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.resolve import resolve, restore
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.planted_trainer import needs_its_image
from tests.toys import CPU, TOY, plug_in, write_lines


def plan_of(space, data, tmp_path, **overrides):
    overrides = {key: str(values).split(",") for key, values in overrides.items()}
    return Plan(read_space(str(space)), overrides, DataFolder(data), Store(tmp_path / "out"))


def flats(plan):
    return [
        plan.design.systems[system].settings | {"seed": seed}
        for system, seed, _ in plan.designer.first_cells()
    ]


CELLS = {
    "regularization": 5 * (2 * 7 + 3 * 4),
    "regularization-quick": 4 * 4,
    "regularization-text": 5 * 3,
    "model-size": 15,
    "systems": 5 * 2 * 12,
    "systems-objects": 5 * 2 * 3,
    "systems-quick": 8,
    "reinforcement": 5 * 3 * 2 * 3,
    "reinforcement-quick": 6,
    "reinforcement-samples": 4,
    "image-mlp-quick": 5 * 4,
    "full": 5 * 3 * (1 + 9 * 2) * 5 * 2,
    "audit": 9 * 4,  # to start with
    "audit-quick": 4 * 4,
    "audit-grid": 5 * 9 * 4,
    "gates-quick": 3 * 2 * 5,
    "masking": 5 * 4 * 4,
    "masking-quick": 5 * 2 * 3,
    "iwslt14": 5 * 6,
    "vatex": 5 * 11,
    "pretrained": 5 * 5,
    "pretrained-quick": 3 * 5,
    "demo": 3 * 5 + 3,
    "own-trainer": 4 * 4,
}


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_each_shipped_space_spans_its_cells_once(world, tmp_path, name):
    needed = {"trainer": needs_its_image(tmp_path)} if name == "own-trainer" else {}
    cells = flats(plan_of(name, world, tmp_path, **needed))
    assert len({json.dumps(cell) for cell in cells}) == len(cells) == CELLS[name]


def test_controls_are_derived_after_set(world, tmp_path):
    plan = plan_of("audit", world, tmp_path, fusion="uvr", features="vit", seed=1, dropout=0.1)
    kinds = [(cell["fusion"], cell.get("features")) for cell in flats(plan)]
    expected = [("uvr", "vit"), ("none", None), ("uvr", "noise:vit"), ("uvr", "shuffled:vit")]
    assert kinds == expected * 3


def test_values_as_people_type_them(world, tmp_path):
    clean = ["products:", "  - {fusion: [gated], weight_decay: [0.0, 0.0001]}", "seeds: [3]"]
    typed = "\ufeffproducts:\r\n  fusion: Gated  \r\n  weight_decay: [0, 1e-4, 1E-4]\r\nseeds: 3"
    (tmp_path / "typed.yaml").write_text(typed)
    spaces = write_lines(tmp_path / "clean.yaml", clean), tmp_path / "typed.yaml"
    first, second = ([c.id for c in plan_of(s, world, tmp_path).cells] for s in spaces)
    assert first == second and len(first) == 2


LAUGHS = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
LAUGHS += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 9)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["fixed: {weight_decy: 1}"], "Did you mean 'weight_decay'?"),
        (["fixed: {fusion: gate}"], "Did you mean 'gated'?"),
        (["fixed: {dropout: 1.5}"], "Bad value dropout=1.5"),
        (["fixed: {learning_rate: .nan}"], "Bad value learning_rate"),
        (["fixed: {heads: 3}"], "divide into 3 heads"),
        (["prodcts: []"], "Did you mean 'products'?"),
        (["seeds: []"], "seeds"),
        (["fixed:", "  beam: 1", "  beam: 2"], "line 3: the key 'beam' is given twice"),
        (["fixed:", "\tbeam: 1"], "line 2"),
        (["fixed: !!python/object/apply:os.getcwd []"], "fixed"),
        (["- beam"], "key: value"),
        (["looks: [4, 7]", "seeds: [1]"], "`looks` or `seeds`, not both"),
        (["looks: [7, 4]"], "must rise"),
        (["looks: [1, 4]"], "looks.0"),
        (["tune: {dropout: [0, 0.1]}", "products: {dropout: [0, 0.2]}"], "both tuned and swept"),
        (["tune: {features: [resnet, vit]}"], "can be swept but not tuned"),
        (["tune: {dropout: 0.1..0.4}"], "Cannot read the range dropout=0.1..0.4"),
        (["tune: {dropout: 'log:0..0.4'}"], "Cannot read the range"),
        (["tune: {dropuot: [0, 0.1]}"], "Did you mean 'dropout'?"),
        (["tune: {dropout: [0, 0.1]}", "pool_validation: true"], "chooses on validation"),
        (["fixed: {dropout: 'uniform:0..0.4'}"], "only `tune` takes"),
        (["tuning: {samples: 3}"], "does nothing without `tune`"),
        (["metrics: [chrff]"], "Did you mean 'chrf'?"),
        (["fixed: " + "[" * 5000], "nested deeper"),
        (["# " + "x" * 300_000], "larger than the limit"),
        (LAUGHS, "expands past"),
        ([f"fixed: {{seed: &n {[*range(1, 100)]}, beam: *n, layers: *n}}"], "the limit is"),
    ],
)
def test_a_bad_space_is_refused_by_name(world, tmp_path, mmt_grid, lines, message):
    space = write_lines(tmp_path / "mine.yaml", lines)
    done = mmt_grid("--space", space, "--data", world, "--out", tmp_path / "out")
    assert done.returncode == 2 and "mine" in done.stderr and message in done.stderr


def test_bad_settings_on_the_command_line(mmt, world):
    cases = {"--set=beam": "KEY=VALUE", "--set=size=huge": "'tiny'", "--set=mask=keep": "keep:N"}
    for flag, message in cases.items():
        assert message in mmt("train", "--data", world, flag).stderr
    assert "twice" in mmt("train", "--data", world, "--set=beam=1", "--set=Beam=2").stderr


def test_each_backbone_brings_its_recipe_and_a_config_restores():
    config = resolve({"backbone": "LSTM", "objective": "a2c", "fusion": "rmmt"})
    flat = config.flat()
    assert (flat["max_epochs"], flat["joint_epochs"], flat["beam"], flat["merges"]) == (
        20,
        20,
        1,
        0,
    )
    assert restore(json.loads(json.dumps(flat))) == config
    assert resolve({"fusion": "rmmt"}).training.max_updates == 15_000
    with pytest.raises(InputError, match="never end"):
        resolve({"max_updates": "none", "patience": "none"})


def run_briefly(plan):
    return [run_trial(plan.trials[cell].config, plan.data, plan.store, CPU) for cell in plan.cells]


BRIEFLY = TOY | {"max_epochs": 1, "seed": 1, "merges": 200}
BRIEFLY |= {"fine_tune_bert": False, "retriever_rate": 1e-3}  # one retriever in place of two


def test_iwslt14_retrieves_from_another_corpus(real_data, world, bert, tmp_path):
    for language in ("en", "de"):
        lines = read_lines(real_data / f"iwslt14/valid.{language}.gz")
        for split, part in {
            "train": lines[:150],
            "valid": lines[150:160],
            "test": lines[160:170],
        }.items():
            write_lines(tmp_path / f"{split}.{language}", part)
    write_lines(tmp_path / "corpus.yaml", [f"retrieve_from: {world}"])
    results = run_briefly(plan_of("iwslt14", tmp_path, tmp_path, **BRIEFLY, bert=bert))
    assert [result["scores"]["test"]["nll"] > 0 for result in results] == [True] * 4
    assert results[3]["scores"]["test"]["distinct_retrieved"] >= 3


def test_vatex_trains_from_its_json_and_videos(bert, tmp_path):
    random, frames = np.random.default_rng(0), {}
    (tmp_path / "features_i3d").mkdir()
    for part, count in {"training_v1.0": 12, "validation_v1.0": 4}.items():
        videos = []
        for name in (f"{part[0]}-_{number}_000010" for number in range(count)):
            frames[name] = random.random((1, random.integers(2, 9), 16), np.float32)
            np.save(tmp_path / f"features_i3d/{name}.npy", frames[name])
            english = [f"The singer sees {n} bats." for n in range(10)]
            chinese = [f"歌手看见{n}只蝙蝠。" for n in range(10)]
            videos.append({"videoID": name, "enCap": english, "chCap": chinese})
        (tmp_path / f"vatex_{part}.json").write_text(json.dumps(videos))
    (tmp_path / "corpus.yaml").write_text("overlap: true")
    plan = plan_of("vatex", tmp_path, tmp_path, **BRIEFLY, bert=bert, weight_decay=0)
    test = plan.data.splits("en-zh")["test"]
    assert len(test) == 10 and test.images[0] == "v-_2_000010"
    assert (test.source[0], test.target[0]) == (
        "the singer sees 5 bats .",
        "歌 手 看 见 5 只 蝙 蝠 。",
    )
    pooled = plan.data.files("en-zh", "i3d", "pooled")["test"].bank().whole()
    np.testing.assert_array_equal(pooled, [frames[name][0].max(0) for name in test.images])
    regions = plan.data.files("en-zh", "i3d", "regions")["test"].bank().whole()
    np.testing.assert_array_equal(regions.max(1), pooled)
    results = run_briefly(plan)
    assert len(results) == 6 and all("tok:zh" in each["signatures"]["bleu"] for each in results)


def test_two_files_of_one_name_get_distinct_labels(world, tmp_path):
    names = ["a/v1/mine.py", "b/v1/mine.py", "other.py"]
    paths = [
        plug_in(tmp_path, f"class Mine(Fusion): n = {n}", each) for n, each in enumerate(names)
    ]
    plan = plan_of("model-size", world, tmp_path, fusion=",".join(paths), size="tiny", seed=1)
    assert [cell.system.name.split()[0] for cell in plan.cells[:3]] == names


@pytest.mark.parametrize(
    ("fusions", "compared"),
    [("balanced", ["balanced"]), ("none,uvr", ["uvr"]), ("gated,uvr", ["gated"]), ("none", [])],
)
def test_the_primary_comparison_follows_the_fusion_that_is_set(world, tmp_path, fusions, compared):
    plan = plan_of("masking", world, tmp_path, fusion=fusions, seed=1)
    settings = {name: system.settings for name, system in plan.design.systems.items()}
    pairs = [(settings[a], settings[b]) for own in plan.design.comparisons for a, b in own.pairs]
    found = [(a["fusion"], a["features"], b["fusion"], b["features"]) for a, b in pairs]
    assert found == [(fusion, "resnet", fusion, "noise") for fusion in compared]
    assert any("matches no pair" in line for line in key_warnings(plan)) == (not compared)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": "tiny,base", "heads": 4}, "size is swept, but changes no cell"),
        ({"size": "tiny,base"}, None),  # it still decides the heads
        ({"mlp_width": "8,16"}, "mlp_width is swept, but changes no cell"),
        ({"halve_from_epoch": "1,2"}, "halve_from_epoch is swept"),
        ({"topic_terms": 3}, "These keys apply to no cell: topic_terms."),
        ({"features": "resnet"}, "'Its own features against noise' matches no pair of cells"),
        ({"joint_epochs": 9}, "max_epochs=3 limits every stage, so joint_epochs is 3"),
    ],
)
def test_what_would_change_nothing_is_warned_of(world, tmp_path, overrides, message):
    found = key_warnings(plan_of("demo", world, tmp_path, **overrides))
    assert [message in line for line in found] == [True] if message else not found


@pytest.mark.parametrize("name", sorted(CELLS))
def test_no_shipped_space_earns_a_warning(world, tmp_path, tiny, name):
    offline = {"backbone": tiny("t5")} if name.startswith("pretrained") else {}
    needed = {"trainer": needs_its_image(tmp_path)} if name == "own-trainer" else {}
    assert not key_warnings(plan_of(name, world, tmp_path, seed=1, **offline, **needed))
