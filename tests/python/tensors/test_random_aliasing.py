"""Random mixtures of views, writes and breaks. PADDLEFX_PROGRAMS sets how many are tried."""

import os
import random

import pytest

from harness.tensor_parity import assert_same_as_eager, function, observe, rand

EXPRESSIONS = [
    *("{a}[0]", "{a}[-1]", "{a}[1:]", "{a}[::2]", "{a}[..., ::-1]", "{a}[:, 1]", "{a}[..., None]"),
    *("{a}[...]", "{a}.T", "{a}.reshape([-1])", "{a}.reshape([{a}.shape[0], -1])", "{a}.flatten()"),
    *("{a}.unsqueeze(0)", "{a}.squeeze(0)", "{a}.detach()", "{a}.contiguous()", "{a}.unbind(0)[0]"),
    *("{a}.clone()", "{a} + 0", "{a} * {b}.mean()", "{a}.tanh()", "{a}[[0, 0]]", "{a}.diagonal()"),
    *("{a}.astype('float32')", "paddle.zeros_like({a})", "{a}[({b}.sum() > 99).astype('int64')]"),
]
STATEMENTS = [
    *("{a}.scale_(2.0, 1.0)", "{a}.add_({b}.mean())", "{a}.zero_()", "{a}.clip_(-1, 1)"),
    *("{a}[0] = 3.0", "{a}[..., -1] = {b}.max()", "{a}[{a} > 0.1] = -2.0"),
    *("{a}[0] += 1", "{a}.copy_({a} * 2)", "paddle.assign({a} - 1, {a})", "{a}.unsqueeze_(0)"),
    *("{a}.stop_gradient = True", "{a}.sum().item()"),
]


def calls(grad):
    return [
        lambda: [rand(3, 4, grad=grad), rand(2, 3, 2)],
        lambda: [rand(4, 2, grad=grad), rand(3, 2, 5)],
        lambda: [rand(5, 3, grad=grad), rand(4, 3, 2).T],
    ]


def runs_eagerly(source, grad):
    try:
        return all(observe(function(source, "xy"), make())[1] is not None for make in calls(grad))
    except Exception:  # backward() misses a value that was overwritten
        return False


def program(rng, grad):
    names, lines = ["x", "y"], []
    for _ in range(rng.randint(4, 12)):
        operands = {"a": rng.choice(names[-3:] + names), "b": rng.choice(names)}
        if rng.random() < 0.6:
            defined = [f"t{len(names)}"]
            line = f"{defined[0]} = {rng.choice(EXPRESSIONS).format(**operands)}"
        else:
            defined, line = [], rng.choice(STATEMENTS).format(**operands)
        if runs_eagerly("; ".join([*lines, line, ", ".join(names + defined)]), grad):
            lines.append(line)
            names += defined
    return "; ".join([*lines, f"[{', '.join(rng.sample(names, min(3, len(names))))}]"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("PADDLEFX_PROGRAMS", "30"))))
def test_a_random_program(seed):
    grad = seed % 3 == 0
    source = program(random.Random(seed), grad)
    print(source)
    assert_same_as_eager(function(source, "xy"), *calls(grad), whole=False)
