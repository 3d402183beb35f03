"""Subscripts read and write what they do in eager Paddle."""

import random

import paddle
import pytest

import paddlefx
from harness.tensor_parity import assert_same_as_eager, function, rand

BASIC = [
    *(
        "1",
        "-1",
        "()",
        "...",
        "None",
        ":",
        "1:",
        ":-1",
        "::2",
        "::-1",
        "2:1",
        "-9:9",
        "np.int64(1)",
    ),
    *("0, 1, 2", "..., -1", "None, ..., None", "0, None, 1:3", ":, ::-2, 0", "1, 3:0:-1, None"),
    *("T(1)", "T(0):T([2])", "x.shape[0] - 1", ":, : x.shape[1] // 2"),
]
ADVANCED = [
    *(
        "[1, 0, 1]",
        "[-1]",
        "np.array([[0], [1]])",
        "range(2)",
        ":, [2, 0]",
        "..., [[0, 1], [3, 2]]",
    ),
    *(
        "[0, 1], [2, 0]",
        "[0, 1], :, [3, 0]",
        ":, [0, 2], [3, 0]",
        "0, :, [1, 2]",
        "[[0], [1]], [0, 2]",
    ),
    *("i", ":, i", "i, i", "i, 1:, i - 2", ":, i, None", "i[0], [1, 2]"),
    *("x > 0", "x[:, :, 0] > 0", ":, x[0, :, 0] > 0", ":, x[0] > 0", "x > 9", "T([True, False])"),
]


def inputs(grad=False):
    return lambda: [rand(2, 3, 4, grad=grad), paddle.to_tensor([1, 0])]


@pytest.mark.parametrize("index", BASIC + ADVANCED)
def test_reading(index):
    assert_same_as_eager(function(f"x[{index}], (x * 2)[{index}]", "xi"), inputs(grad=True))


@pytest.mark.parametrize("index", [each for each in BASIC + ADVANCED if "1, 0, 1" not in each])
def test_writing(index):
    source = f"y, z = x * 1, x * 1; y[{index}] = 2.5; z[{index}] = x[{index}] * 3; y, z"
    assert_same_as_eager(function(source, "xi"), inputs())


@pytest.mark.parametrize(
    "source",
    [
        "y[0] = x[1, 0]",
        "y[:, 1] = x[:1, :1, 0][None]",
        "y[...] = x[0]",
        "y[i] = x[0, 0]",
        "y[x[:, :, 0] > 0] = x[0, 0]",
        "y[0] = np.arange(4)",
        "y[0] = i[:1]",
        "y[i[0]] = x[0]",
    ],
)
def test_values_broadcast_and_pass_gradients(source):
    assert_same_as_eager(function(f"y = x + 1; {source}; y", "xi"), inputs(grad=True))


def test_an_integer_that_data_decides():
    assert_same_as_eager(
        function("x[i[0]], x[:, i[0] - 2, None, i[1]] + 0", "xi"), inputs(grad=True)
    )


@pytest.mark.parametrize(
    "source",
    ["x[2]", "x[0, 0, 0, 0]", "x[..., ...]", "x[::0]", "x[0.5]", "x[0] = x; x", "x[0] = [1.0]; x"],
)
def test_errors_are_those_of_eager(source):
    assert_same_as_eager(function(source, "xi"), inputs(), whole=False)


@pytest.mark.parametrize("backend", ["native", "paddle"])
@pytest.mark.parametrize("source", ["x[i]", "x[i, i]", "y = x + 0; y[i] = 1.0; y"])
def test_an_index_array_is_checked_although_eager_checks_none(source, backend):
    compiled = paddlefx.compile(function(source, "xi"), backend=backend, full_graph=True)
    compiled(rand(3, 3), paddle.to_tensor([2, -3]))
    for position in (3, -4, 2**63 - 1):
        with pytest.raises((ValueError, IndexError)):
            compiled(rand(3, 3), paddle.to_tensor([0, position]))


def test_random_slices():
    rng = random.Random(0)

    def item():
        bounds = [rng.choice(["", rng.randint(-6, 6)]) for _ in range(2)]
        return "{}:{}:{}".format(*bounds, rng.choice([1, 2, 3, -1, -2]))

    reads = ", ".join(f"x[{item()}, {item()}] + 0" for _ in range(120))
    for backend in ("reference", "paddle"):
        assert_same_as_eager(function(reads, "x"), lambda: [rand(4, 5)], backend=backend)
