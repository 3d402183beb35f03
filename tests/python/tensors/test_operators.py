"""Operators follow Paddle's rules for dtypes and for Python numbers, errors included."""

import numpy as np
import paddle
import pytest

from harness.tensor_parity import assert_same_as_eager, function, rand

OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<", "==", ">="]
NUMBERS = ["True", "2", "2.5", "np.float32(2)", "np.int64(3)", "np.float64(0.5)"]
DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]


def positive(shape, dtype):
    return paddle.to_tensor(np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)).astype(
        dtype
    )


def check_together(sources, names, make_inputs):
    """What eager accepts shares one graph. What it refuses must raise the same error."""
    accepted = []
    for source in sources:
        try:
            function(source, names)(*make_inputs())
            accepted.append(source)
        except Exception:
            assert_same_as_eager(function(source, names), make_inputs)
    assert_same_as_eager(function(f"[{', '.join(accepted)}]", names), make_inputs)


@pytest.mark.parametrize("shape", [(3,), ()])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_with_a_number(dtype, shape):
    sources = [f"x {op} {number}" for op in OPERATORS for number in NUMBERS]
    sources += [f"{number} {op} x" for op in OPERATORS for number in NUMBERS[:3]]
    check_together(sources, "x", lambda: [positive(shape, dtype)])


@pytest.mark.parametrize("shapes", [((3,), (3,)), ((3,), ()), ((), ())])
@pytest.mark.parametrize(
    "dtypes",
    [
        ("float32", "float64"),
        ("float16", "float32"),
        ("int32", "int64"),
        ("int64", "float32"),
        ("float64", "int32"),
        ("bool", "int64"),
        ("int64", "int64"),
    ],
)
def test_two_tensors_of_different_dtypes(dtypes, shapes):
    sources = [f"{a} {op} {b}" for op in OPERATORS for a, b in ("xy", "yx")]
    sources += ["paddle.maximum(x, y)", "paddle.logical_and(x, y)", "paddle.floor_divide(x, y)"]
    check_together(sources, "xy", lambda: list(map(positive, shapes, dtypes)))


@pytest.mark.parametrize(
    "source",
    [
        "x / 0, x / -0.0, x * float('inf'), x - float('nan')",
        "x @ x.T.astype('float64')",
        "x + np.ones(3, 'float32'), x * np.ones((2, 1))",
        "x == None, x != None",
        "-x, abs(x), ~(x > 0), (x > 0) & (x < 1), (x > 0) | True",
        "i = T([2**53 + 1]) + x[0, :1].astype('int64'); i + 1, i * 1, -i, i == 2**53 + 1",
        "x += 1; x *= 2; x",
    ],
)
def test_special_operands(source):
    assert_same_as_eager(function(source, "x"), lambda: [rand(2, 3)])
