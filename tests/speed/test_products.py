"""Products. Where the processor has no kernel for them, torch's route is what is tested."""

import pytest
import torch
from torch.nn import functional as F

from mmt.config import Training
from mmt.speed.linear import Linear, linear
from mmt.speed.matmul import add_product, add_rows, multiply, total_type
from mmt.speed.optimizer import Optimizer
from mmt.speed.sinks import Embedding

# Rows, inner size and columns: on each side of a tile, a block, and the longest plain sum.
SHAPES = [(1, 1, 1), (6, 2, 64), (7, 33, 65), (385, 128, 257), (5, 513, 17), (13, 2051, 70)]
SHAPES += [(9, 1026, 3), (3, 70, 531), (0, 4, 5), (3, 0, 5)]
LAYOUTS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T.contiguous().T,
    "a slice": lambda matrix: F.pad(matrix, (1, 2), value=torch.nan)[:, 1:-2],
    "strided": lambda matrix: matrix.repeat_interleave(2, dim=1)[:, ::2],
}


@pytest.fixture(autouse=True)
def at_any_size(route, monkeypatch):
    monkeypatch.setattr("mmt.speed.linear.FEWEST_PRODUCTS", 0)


def whole_numbers(*shape, dtype=torch.bfloat16):
    """Their sums are exact in float32, so one wrong term shows."""
    return torch.randint(-2, 3, shape).to(dtype)


@pytest.mark.parametrize(("rows", "inner", "columns"), SHAPES)
def test_a_product_is_exact_in_any_layout(dtype, rows, inner, columns):
    left, right = (whole_numbers(*each, dtype=dtype) for each in [(rows, inner), (inner, columns)])
    bias, expected = whole_numbers(columns, dtype=dtype), left.double() @ right.double()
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


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (1, 1), (8, 16), (27, 4115)])
def test_a_sum_of_rows_is_exact(dtype, rows, columns):
    matrix, weights = whole_numbers(rows, columns, dtype=dtype), whole_numbers(rows).float()
    assert add_rows(torch.ones(columns), matrix).equal(1 + matrix.float().sum(0))
    assert add_rows(torch.ones(columns), matrix, weights).equal(1 + weights @ matrix.float())


def test_a_gradient_of_a_linear_layer_has_a_gradient():
    inputs, outcomes = (torch.randn(2, 5, 8), torch.randn(3, 8), torch.randn(3)), []
    for function in (linear, F.linear):
        leaves = [each.clone().requires_grad_() for each in inputs]
        first = torch.autograd.grad(function(*leaves).tanh().sum(), leaves, create_graph=True)
        outcomes.append(torch.autograd.grad(sum(each.square().sum() for each in first), leaves))
    torch.testing.assert_close(*outcomes, atol=1e-3, rtol=1e-4)


def test_a_linear_layer_has_the_gradients_of_the_plain_one(dtype):
    inputs = whole_numbers(3, 7, 10), whole_numbers(9, 10), whole_numbers(9)
    upstream, outcomes = whole_numbers(3, 7, 9), []
    for function, each_type in ((linear, dtype), (F.linear, torch.float64)):
        leaves = [each.to(each_type).detach().requires_grad_() for each in inputs]
        value = function(*leaves).relu_()
        gradients = torch.autograd.grad(value, leaves, upstream.to(each_type))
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
