"""Products in bf16. Where the processor has no kernel for them, torch's route is what is tested."""

import pytest
import torch
from torch.nn import functional as F

from mmt.config import Training
from mmt.speed.linear import Linear, linear
from mmt.speed.optimizer import Optimizer
from mmt.speed.products import add_product, multiply, total_type
from mmt.speed.sinks import Embedding

# Rows, inner size and columns: on each side of a tile, a block, and the longest plain sum.
SHAPES = [(1, 1, 1), (6, 2, 64), (7, 33, 65), (385, 128, 257), (5, 513, 17), (13, 2051, 70)]
SHAPES += [(9, 1026, 3), (0, 4, 5), (3, 0, 5)]
LAYOUTS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T.contiguous().T,
    "a slice": lambda matrix: F.pad(matrix, (1, 2), value=torch.nan)[:, 1:-2],
    "strided": lambda matrix: matrix.repeat_interleave(2, dim=1)[:, ::2],
}


@pytest.fixture(autouse=True, params=[1, 3], ids="{} threads".format)
def threads(request):
    torch.manual_seed(0)
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(1)


def whole_numbers(*shape):
    """Their sums are exact in float32, so one wrong term shows."""
    return torch.randint(-2, 3, shape).bfloat16()


@pytest.mark.parametrize(("rows", "inner", "columns"), SHAPES)
def test_a_product_is_exact_in_any_layout(rows, inner, columns):
    left, right = whole_numbers(rows, inner), whole_numbers(inner, columns)
    bias, expected = whole_numbers(columns), left.double() @ right.double()
    assert (expected.abs() < 250).float().mean().nan_to_num(1) > 0.98
    small = expected.abs() < 250  # bf16 holds every whole number up to 256
    for first in LAYOUTS.values():
        for second in LAYOUTS.values():
            found = multiply(first(left), second(right), bias)
            assert found.double()[small].equal((expected + bias)[small])
            room = torch.ones(rows + 2, columns, dtype=total_type(left))
            add_product(room[1:-1], first(left), second(right))
            assert room[1:-1].double()[small].equal(expected[small] + 1)
            assert (room[[0, -1]] == 1).all()


def test_a_linear_layer_has_the_gradients_of_the_plain_one():
    inputs = whole_numbers(3, 7, 10), whole_numbers(9, 10), whole_numbers(9)
    upstream, outcomes = whole_numbers(3, 7, 9), []
    for function, dtype in ((linear, torch.bfloat16), (F.linear, torch.float64)):
        leaves = [each.to(dtype).detach().requires_grad_() for each in inputs]
        value = function(*leaves).relu_()
        gradients = torch.autograd.grad(value, leaves, upstream.to(dtype))
        outcomes.append([each.double() for each in (value, *gradients)])
    torch.testing.assert_close(*outcomes, atol=0, rtol=0)


def test_a_layer_used_twice_adds_both_gradients_to_the_optimizer():
    layer, batches, outcomes = Linear(8, 8), whole_numbers(2, 5, 8), []
    for dtype in (torch.bfloat16, torch.float32):
        optimizer = Optimizer(layer, Training(), dtype)
        with optimizer.working_precision():
            optimizer.accumulate(sum(layer(batch.to(dtype)).sum() for batch in batches))
        outcomes.append(optimizer.gradient())
    assert outcomes[0].any() and outcomes[0].equal(outcomes[1])


def test_a_hook_on_a_weight_still_changes_its_gradient():
    network, gradients = torch.nn.Sequential(Embedding(5, 8), Linear(8, 8)), []
    optimizer = Optimizer(network, Training(), torch.bfloat16)
    with optimizer.working_precision():
        for _ in range(2):
            optimizer.accumulate(network(torch.arange(5)).sum())
            gradients.append(optimizer.gradient().clone())
            for parameter in network.parameters():
                parameter.register_hook(torch.zeros_like)
    assert gradients[0].all() and gradients[1].equal(gradients[0])
