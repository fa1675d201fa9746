"""Gate statistics against a plain computation, one unpadded sentence at a time."""

import numpy as np
import pytest
import torch

from mmt.backbones.base import Memory
from mmt.translation.likelihood import measure
from tests.toys import toy_trainer


@pytest.mark.parametrize("shift", [0, -12, -89])
@torch.no_grad()
def test_statistics_equal_a_plain_version(world, shift):
    trainer = toy_trainer(world, fusion="gated")
    model, examples = trainer.learner.actor.eval(), trainer.validation
    model.fusion.gate.linear.bias += shift
    logits, ratios = [], []
    for row in range(len(examples)):
        source, _, inputs = examples.batch(np.array([row]))
        text = model.backbone.encode(Memory(model.backbone.embed(source), source >= 0)).states[0]
        visual = model.fusion.project(inputs["image"]).expand_as(text)
        logits.append(model.fusion.gate.linear(torch.cat([text, visual], dim=1)).double())
        ratios.append((logits[-1].sigmoid() * visual).norm(dim=1) / text.norm(dim=1))
    logits = torch.cat(logits)
    gates = 1 / (1 + (-logits).exp())
    figures = measure(trainer.translator, examples).figures
    assert figures["gate_mean"] == pytest.approx(gates.mean().item(), rel=1e-4, abs=0)
    assert figures["gate_norm_ratio"] == pytest.approx(torch.cat(ratios).mean().item(), 1e-4, 0)
    shares = {
        "gate_above_1e-5": gates > 1e-5,
        "gate_above_1e-10": gates > 1e-10,
        "gate_awareness": (-logits.float()).exp().isfinite(),
    }
    for name, above in shares.items():
        assert figures[name] == pytest.approx(above.double().mean().item(), abs=1e-3)
    assert figures["gate_logit_p50"] == pytest.approx(logits.median().item(), abs=1e-3)
