"""stop_gradient, detach and no_grad give the flags and the gradients of eager Paddle."""

import paddle
import pytest

import paddlefx
from harness.tensor_parity import assert_same_as_eager, function, rand

KEPT = [
    "y = x * 3; y * y.detach(), y.detach(), x.data, paddle.zeros_like(x), T(y), y.clone()",
    "x.argmax(), x > 0, x // 2, x.astype('int32'), x.topk(1), x.floor()",
    "i = x.topk(1)[1]; y = x.detach(); y.index_sample(i), F.embedding(i, y.T), y[0][i], i + 1",
    "x.count_nonzero(), x.astype('bool'), paddle.where(x.astype('bool'), x.detach(), x.detach())",
    "y = x * 2; y.stop_gradient = True; y * x, y",
    "y = x * 2; z = y.exp(); y.detach_(); z * y",
    "y = x * 2; y.scale_(3.0); y.add_(x); y",
    "y = (x * 2).reshape([6]); y[0] = 1.0; y.scale_(3.0); y",
    "y = x * 2; y.zero_(); y",
    "y = paddle.zeros([2, 3]); y[0] = x[1]; y[1] += x[0]; y",
    "y = x * 2; y, y[0], y.detach()",
    "y = x * 2; y.stop_gradient, x.stop_gradient, y.is_leaf, x.is_leaf",
    "paddle.full([2], x[0, 0]), x * x[0, 0], x.scale(x[0, 0]), x.clip(x[0, 0], 9.0)",
    "x.diagonal() * 2, x.sort(), x[x > 0]",
    "x.add_(x)",
    "x[0] = 1.0; x",
]
BREAKING = [
    "y = x * 2; y[0].scale_(3.0); y",
    "y = x * 2; row = y[0]; y.scale_(3.0); row",
    "y = paddle.zeros([2, 3]); row = y[0]; row.add_(x[0]); y, row",
    "y = x * 2; y.detach().scale_(3.0); y",
    "y = x.detach() * 2; y.stop_gradient = False; y * x",
    "y = x * 2; y[x > 0] = x[0, 0]; y",
    "x.stop_gradient = True; x * 2",
]


def leaf():
    return [rand(2, 3, grad=True)]


def plain():
    return [rand(2, 3)]


@pytest.mark.parametrize("source", KEPT)
def test_in_one_graph(source):
    assert_same_as_eager(function(source, "x"), leaf, plain)


@pytest.mark.parametrize("source", BREAKING)
def test_across_a_break(source):
    assert_same_as_eager(function(source, "x"), leaf, whole=False)


def test_a_block_without_gradients():
    def fn(x):
        with paddle.no_grad():
            product, row = x * 2, x[0]
        return product, row, x * product + row

    assert_same_as_eager(fn, leaf, plain)


def test_an_update_in_a_block_without_gradients():
    def fn(x):
        with paddle.no_grad():
            x.scale_(0.5)
        return x * x

    assert_same_as_eager(fn, leaf, whole=False)


def test_gradients_enabled_inside_a_call_without_them():
    def fn(x):
        with paddle.enable_grad():
            return x * 2

    with paddle.no_grad():
        assert not paddlefx.compile(fn, backend="reference")(*leaf()).stop_gradient
