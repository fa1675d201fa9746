"""A plug-in's mistakes are named before anything starts."""

import json

import pytest

from tests.sweeps import Sweep
from tests.toys import TOY, flags, plug_in, toy_trial

FUSION, FORWARD = "class Mine(Fusion):\n    ", "def forward(self, text, inputs): return "
# Each paragraph is a part of the message, then the file that earns it.
CASES = """
Mine.before must return a bool mask of shape (5,
class Mine(Fusion):
    def before(self, words, inputs): return Memory(torch.cat([words.states] * 2, 1), words.mask)

Mine.before must return Memory(states, mask), but gave a
class Mine(Fusion):
    def before(self, words, inputs): return words.states

Mine.forward must return Fused([Memory(states, mask)]), but gave a Memory
class Mine(Fusion):
    def forward(self, text, inputs): return text

Mine.forward must return a list of memories
class Mine(Fusion):
    def forward(self, text, inputs): return Fused(text)

Mine.forward must return states of shape (5, length, 16)
class Mine(Fusion):
    def forward(self, text, inputs): return Fused([Memory(inputs["image"][:, None], text.mask)])

Mine.figures must return 'x' as a plain number
class Mine(Fusion):
    def figures(self): return {"x": torch.ones(())}

Mine.figures must give 'valid_nll' another name
class Mine(Fusion):
    def figures(self): return {"valid_nll": 0}

Mine.inputs must return a dict of NumPy arrays
class Mine(Fusion):
    def inputs(self, sentences, images): return {"x": sentences}

the loss 'x', which has no weight
class Mine(Fusion):
    def forward(self, text, inputs): return Fused([text], losses={"x": text.states.sum()})

the loss 'x' as a tensor of shape ()
class Mine(Fusion):
    extra_loss_weights = {"x": 1}
    def forward(self, text, inputs): return Fused([text], losses={"x": text.states})

Mine.auxiliary_share must be from 0 to 1, not 2
class Mine(Fusion):
    auxiliary_share = 2
    def forward(self, text, inputs): return Fused([text], auxiliary=text.states.sum())

Mine.in_encoder_layer must return a tensor
class Mine(Fusion):
    def in_encoder_layer(self, *given): pass

Mine.in_decoder_layer must treat each position by itself
class Mine(Fusion):
    def in_decoder_layer(self, layer, states, inputs): return states + states.mean(1)[:, None]

Mine.rate_factors must name modules
class Mine(Fusion):
    def rate_factors(self): return {"project": 1}

line 9, in forward: KeyError: 'picture'
class Mine(Fusion):
    def forward(self, text, inputs): return inputs["picture"]

Mine.step must give the states that `decode` gives
class Mine(Transformer):
    def decode(self, *given): return super().decode(*given).flip(1)

Own.loss must return two tensors
class Own(Likelihood):
    def loss(self, model, batch, mask): return model.loss(batch, mask, mask)[0]
class Mine(Objective):
    def stages(self): return [Own(self.config)]

Own.trains must be a tuple of names from actor
class Own(Likelihood):
    trains = ("teacher",)
class Mine(Objective):
    def stages(self): return [Own(self.config)]

Mine.stages must return a list of stages
class Mine(Objective):
    def stages(self): return [Likelihood]

Mine.score must return a plain number
class Mine(SentenceReward):
    def score(self, *given): pass
"""
MISTAKES = dict(case.split("\n", 1) for case in CASES.strip().split("\n\n"))
KEYS = {"Fusion": "fusion", "Transformer": "backbone", "Objective": "objective"}


def train(mmt, world, folder, body):
    key = next((key for base, key in KEYS.items() if f"Mine({base})" in body), "reward")
    settings = flags(**TOY | {"objective": "a2c", "max_epochs": 1, key: plug_in(folder, body)})
    return mmt("train", "--data", world, "--out", folder / "out", *settings)


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_the_file_the_method_and_what_was_expected(world, tmp_path, mmt, message):
    done = train(mmt, world, tmp_path, MISTAKES[message])
    assert done.returncode == 2 and f"Error: {tmp_path / 'mine.py'}" in done.stderr
    assert message in done.stderr and not (tmp_path / "out/trials").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{FORWARD}Fused([text], auxiliary=text.states.sum())", "`auxiliary_share` is not set"),
        ("extra_loss_weights = {'x': 1}", "names 'x', but the mle stage trains without it"),
        (
            "def attach(self, backbone): self.film = nn.Linear(1, 1)",
            "Mine.film has parameters that",
        ),
        ("recipes = {'transformer': {'drop_out': 0}}", "sets 'drop_out', which is not a key"),
    ],
)
def test_what_would_have_no_effect_is_warned_of(world, tmp_path, mmt, body, message):
    done = train(mmt, world, tmp_path, FUSION + body)
    assert done.returncode == 0 and done.stderr.index(message) < done.stderr.index("epoch 0")


def test_the_grid_stops_before_ray_starts(world, tmp_path, mmt_grid, monkeypatch):
    monkeypatch.delattr("grid.sweep.run_pending")
    option = "class Own(Options):\n    rows: int = 5\nclass Mine(Fusion):\n    options = Own\n"
    option += "    def __init__(self, options, *widths):\n"
    option += "        super().__init__(options, *widths); self.rows = options.rows\n"
    plug_in(tmp_path, f"{option}    {FORWARD}Fused([Memory(text.states[: self.rows], text.mask)])")
    sweep = Sweep(tmp_path, world, products={"fusion": ["none", "mine.py"], "rows": [99, 1]})
    done = mmt_grid(*sweep.arguments)
    assert done.returncode == 2 and "mine.py: Mine.forward must" in done.stderr


def test_a_rehearsal_changes_no_result(world, tmp_path, mmt):
    path = plug_in(
        tmp_path, FUSION + "def before(self, w, i): return Memory(w.states + torch.rand(1), w.mask)"
    )
    settings = [*flags(**TOY, fusion=path), "--precision", "float32", "--device", "cpu"]
    done = mmt("train", "--data", world, "--out", tmp_path / "out", *settings)
    plain = toy_trial(world, tmp_path / "plain", fusion=path)
    assert "Trying" in done.stderr and json.loads(done.stdout)["scores"] == plain["scores"]
