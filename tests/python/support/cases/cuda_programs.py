"""Small graphs that between them reach every template of the cuda back end, and every scalar op."""

import numpy as np

from cases.native_programs import conv, linear
from harness.native_harness import Case, randint, randn
from paddlefx.paddle_dialect import DType, ops


def attend(q, k, v, mask=None):
    scores = ops.scale(ops.matmul(q, k, transpose_y=True), 0.25)
    return ops.matmul(ops.softmax(scores if mask is None else ops.add(scores, mask)), v)


def attention(dtype="float32", head=24, length=70, dynamic=()):
    q, k, v = (randn(2, 3, length, head).astype(DType(dtype).numpy) for _ in range(3))
    mask = randn(2, 1, 1, length).astype(q.dtype)
    return Case(lambda weight, *x: attend(*x), q, k, v, mask, dynamic=dynamic)


def network(dynamic=()):
    def function(weight, x):
        y = ops.relu(conv(weight, x, 32, 3))
        y = conv(weight, ops.relu(conv(weight, y, 32, 3, groups=32)), 32, 3, stride=2)
        y = ops.pool2d(y, (3, 3), (2, 2), (1, 1), pooling_type="max")
        return ops.softmax(linear(weight, ops.mean(y, (2, 3)), 40))

    return Case(function, randn(2, 3, 13, 17), dynamic=dynamic)


def product(dtype):
    x, y = (randn(*shape).astype(DType(dtype).numpy) for shape in ((70, 50), (50, 33)))
    return Case(lambda weight, x: ops.matmul(x, weight(y)), x)


def scatter(dtype="float32"):
    table, parts = (randint(0, 9, rows, 5).astype(DType(dtype).numpy) for rows in (7, 300))
    return Case(lambda weight, *x: ops.index_add(*x, 0), table, randint(0, 7, 300), parts)


def scans():
    def function(weight, x):
        along = ops.cumsum(x, 1), ops.cumsum(x, 1, exclusive=True, reverse=True)
        return *along, ops.cumsum(x, 0), ops.cumprod(ops.tanh(x), 1)

    return Case(function, randn(3, 1100))


def long_reductions():
    def function(weight, x):
        return ops.sum(x), ops.max(x, (0,)), ops.matmul(x, x, transpose_x=True), ops.argmax(x, 0)

    return Case(function, randn(9000, 5))


def mathematics(dtype="float32"):
    def function(weight, x):
        names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp expm1 log1p erf floor"
        results = [getattr(ops, name)(x) for name in [*names.split(), "ceil", "trunc", "round"]]
        positive, whole = ops.exp(x), ops.cast(ops.scale(x, 90.0), DType.INT32)
        results += [f(positive) for f in (ops.log, ops.log2, ops.log10, ops.sqrt, ops.rsqrt)]
        results += [f(x, positive) for f in (ops.atan2, ops.remainder, ops.floor_divide)]
        results += [ops.pow(positive, 0.3), ops.acosh(ops.cosh(ops.scale(positive, 1.0, 1.0)))]
        return ops.stack(results, 0), ops.floor_divide(whole, ops.full((), 7, DType.INT32))

    return Case(function, np.tanh(randn(40, dtype=dtype)) / 2)


def transposed_convolution(corner=1.0):
    filters = randn(3, 6, 3, 3)
    filters[0, 0, 0, 0] = corner
    return Case(lambda weight, x: ops.conv2d_transpose(x, weight(filters)), randn(1, 3, 4, 5))
