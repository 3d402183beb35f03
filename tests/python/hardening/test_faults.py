"""What would be a signal in C ends in an exception, and the next call works."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import paddlefx
from harness import guard_pages
from harness.processes import exit_code, memory_left

BACKENDS = ["reference", "native", "paddle"]

LOOKUPS = {
    "embedding": lambda x, i: F.embedding(i, x),
    "padded_embedding": lambda x, i: F.embedding(i, x, padding_idx=1),
    "gather": lambda x, i: x.gather(i, 1),
    "index_select": lambda x, i: x.index_select(i),
    "gather_nd": lambda x, i: x.gather_nd(i[:, None]),
    "take_along_axis": lambda x, i: paddle._C_ops.take_along_axis(x, i[None], 1),
    "index_sample": lambda x, i: x[:1].index_sample(i[None]),
    "one_hot": lambda x, i: F.one_hot(i, 9),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i),
    "nll_loss": lambda x, i: F.nll_loss(x, i.astype("int64")),
    "into_a_product": lambda x, i: (F.embedding(i, x) @ x).sum(),
}


@pytest.fixture(autouse=True)
def with_guard_pages(monkeypatch):
    guard_pages.install(monkeypatch)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range(name, dtype):
    x, good = paddle.rand([9, 9]), np.arange(9, dtype=dtype)
    compiled = paddlefx.export(LOOKUPS[name], x, paddle.to_tensor(good))
    limits = np.iinfo(dtype)
    # The last would be in range if it were cut to 32 bits.
    for position, bad in enumerate([9, -10, limits.min, limits.max, limits.max // 2 + 1]):
        indices = good.copy()
        indices[2 * position] = bad
        with pytest.raises((ValueError, IndexError, OSError)):
            compiled(x, paddle.to_tensor(indices))
    good = paddle.to_tensor(good)
    np.testing.assert_allclose(compiled(x, good), LOOKUPS[name](x, good), rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("divide", [paddle.floor_divide, paddle.remainder])
def test_an_integer_divisor_of_zero(divide, dtype, backend):
    x = paddle.arange(19, dtype=dtype)
    for function in (lambda x: divide(x, x - 18), lambda x: divide(x, paddle.zeros_like(x)).sum()):
        with pytest.raises(Exception, match=r"(?i)by zero"):
            paddlefx.compile(function, backend=backend, full_graph=True)(x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_size_divided_by_zero(backend):
    def function(x):
        return x[: 12 // (x.shape[0] - 5)] * 2

    compiled = paddlefx.compile(function, backend=backend, full_graph=True)
    for size in (7, 8, 9):
        np.testing.assert_array_equal(compiled(paddle.ones([size])), function(paddle.ones([size])))
    with pytest.raises(ZeroDivisionError):
        compiled(paddle.ones([5]))


SWELLING = {
    "result": lambda x, n: x.expand([n, n, 4]) * 2,
    "temporary": lambda x, n: (x.expand([n, n, 4]) * 2).cumsum(0).cumsum(1)[-1, -1] + 1,
    "padding": lambda x, n: F.pad(x[None], [0, n, 0, n]),
    "tiles": lambda x, n: x.tile([n, n]),
}


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("size", [2**24, 2**31, 2**32, 2**62])
@pytest.mark.parametrize("name", SWELLING)
def test_a_size_that_overflows_or_cannot_be_allocated(name, size, is_symbolic):
    function, x = SWELLING[name], paddle.rand([4])
    compiled = paddlefx.compile(function, backend="native")
    for small in (2, 3, 5) * is_symbolic:
        compiled(x, small)
    with pytest.raises((MemoryError, OverflowError, ValueError)):
        compiled(x, size)
    np.testing.assert_allclose(compiled(x, 3), function(x, 3), rtol=1e-5)


@pytest.mark.parametrize("name", SWELLING)
def test_memory_that_runs_out(name):
    function, x = SWELLING[name], paddle.rand([4])
    compiled = paddlefx.compile(function, backend="native", full_graph=True)
    expected = [compiled(x, size) for size in (2, 3, 5)][1]

    def run():
        with memory_left(200 << 20), pytest.raises(MemoryError):
            compiled(x, 12_000)
        np.testing.assert_array_equal(compiled(x, 3), expected)

    assert exit_code(run) == 0


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_size_that_overflows_only_inside_a_fused_loop(is_symbolic):
    compiled = paddlefx.compile(lambda x, n: x.expand([n, n, 4]).sum(), backend="native")
    for small in (2, 3, 5) * is_symbolic:
        compiled(paddle.ones([4]), small)
    with pytest.raises(MemoryError):
        compiled(paddle.ones([4]), 2**32)
