"""One small, real experiment of each kind that a report must describe truthfully.

Import the fixture `experiments`, and call it with a kind: `experiments("audit")` gives that
experiment's `Results`, with its launch recorded. Each is run once in a session, without Ray.
"""

from functools import cache

import pytest

from grid.sweep import record_with_data
from mmt.trial.run import run_trial
from tests.auditing.conftest import painted  # noqa: F401  (a fixture that `experiments` uses)
from tests.planted_trainer import needs_its_image
from tests.sweeps import Sweep
from tests.toys import CPU, TOY

CONTROLS = ["text_only", "noise", "shuffled"]
# Enough for the toy world's language to be learned in part, so that there are verdicts.
LEARNS = TOY | {"learning_rate": 0.02, "dropout": 0, "max_epochs": 12, "batch_sentences": 16}
GATED = {"products": {"fusion": "gated"}, "controls": CONTROLS, "seeds": [1, 2], "metrics": []}
PROGRAM = """from tests.auditing.conftest import seeing

def translate(sources, images):
    return list(map(seeing, sources, images))
"""
KINDS = (
    "trained",
    "pretrained",
    "a2c",
    "tuned",
    "masked",
    "audit",
    "outside",
    "mixture",
    "part_finished",
)


def space_of(kind, folder, tiny):
    """Return the sections of the space of one kind of experiment."""
    if kind in ("trained", "part_finished"):
        return GATED | {"fixed": LEARNS}
    if kind == "masked":  # and so short that it never leaves the warm-up
        short = {"mask": "keep:2", "warmup_updates": 2000, "min_test_sentences": 30}
        return GATED | {"fixed": TOY | short, "seeds": [1]}
    if kind == "tuned":
        tuning = {"tune": {"learning_rate": [0.002, 0.02]}, "tuning": {"finalists": 1, "seeds": 1}}
        fixed = {key: value for key, value in LEARNS.items() if key != "learning_rate"}
        return GATED | tuning | {"fixed": fixed, "controls": ["text_only", "noise"]}
    if kind == "pretrained":
        fixed = {"backbone": tiny("t5"), "max_epochs": 1, "beam": 1, "audit_shuffles": 1}
        short = {"output_ratio": 0, "output_margin": 4}
        return GATED | {
            "fixed": fixed | short,
            "controls": ["untouched", "text_only"],
            "seeds": [1],
        }
    if kind == "a2c":
        fixed = {"backbone": "lstm", "width": 16, "mlp_width": 16, "max_epochs": 2}
        fixed |= {"critic_epochs": 1, "rollout_tokens": 12, "audit_shuffles": 1}
        products = {"fusion": ["none", "concat_mlp"], "objective": ["mle", "a2c"]}
        return {"fixed": fixed, "products": products, "metrics": []}
    if kind == "audit":
        return {"fixed": {}, "products": {"audit": "seeing.py"}, "metrics": []}
    if kind == "outside":
        fixed = {"trainer": str(needs_its_image(folder)), "audit_shuffles": 1}
        return GATED | {"fixed": fixed | {"trainer.rate": "0.5"}, "products": [{}]}
    assert kind == "mixture"
    products = [
        {"backbone": "transformer", "layers": 1, "feed_forward": 32, "heads": 2, "beam": 3},
        {"backbone": "lstm"},
        {"backbone": tiny("t5"), "adapt": "none", "beam": 2},
        {"audit": "seeing.py", "audit_limit": 6},
    ]
    fixed = {"width": 16, "max_epochs": 2, "merges": 0, "output_ratio": 0, "output_margin": 4}
    return {"fixed": fixed, "products": products, "metrics": []}


def run_pending(plan, wanted=lambda cell: True):
    """Run each wanted trial in this process, and then those that their results call for."""
    while True:
        plan.results()
        pending = [cell for cell in plan.cells if cell.status() == "pending" and wanted(cell)]
        if not pending:
            return
        for cell in pending:
            run_trial(plan.trials[cell].config, plan.data, plan.store, CPU, for_grid=True)


def is_in_first_half(cell):
    """Choose the model and text-only, but neither control."""
    return cell.settings.get("features", "resnet") == "resnet"


@pytest.fixture(scope="session")
def experiments(world, painted, tiny, tmp_path_factory):  # noqa: F811
    """From a kind of experiment to its `Results`."""

    @cache
    def run(kind):
        folder = tmp_path_factory.mktemp(kind)
        (folder / "seeing.py").write_text(PROGRAM)
        data = painted if kind in ("audit", "mixture") else world
        plan = Sweep(folder, data, **space_of(kind, folder, tiny)).plan()
        run_pending(plan, is_in_first_half if kind == "part_finished" else lambda cell: True)
        return record_with_data(plan)

    return run
