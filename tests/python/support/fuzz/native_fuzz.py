"""Random graphs of views, assemblies, reductions and products, which fusion must not confuse."""

import contextlib
import random

from cases.native_programs import conv, linear
from harness.native_harness import Case, randn
from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.sizes.environment import hint_of
from paddlefx.paddle_dialect.sizes.expressions import product
from paddlefx.paddle_dialect.support.errors import InvalidOp

SIZES = [1, 2, 3, 4, 6, 8, 9, 12, 17, 32]


def _steps(rng, weight, x, y):
    axis, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
    order, size = tuple(rng.sample(range(x.ndim), x.ndim)), x.shape[axis]
    factor = rng.choice([2, 3, 4])
    divides = isinstance(size, int) and size % factor == 0 and x.ndim < 5
    parts = (size // factor, factor) if divides else (size,)
    is_image = x.ndim == 4 and isinstance(x.shape[1], int)
    groups = rng.choice([1, 1, x.shape[1]]) if is_image else 1
    steps = [
        lambda: ops.tanh(x),
        lambda: ops.add(x, y if y.shape == x.shape else ops.relu(x)),
        lambda: ops.subtract(x, ops.mean(x, (axis,), keepdim=True)),
        lambda: ops.transpose(x, order),
        lambda: ops.flatten(x, min(axis, other), max(axis, other)),
        lambda: ops.reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :])),
        lambda: ops.reshape(x, x.shape[::-1]),
        lambda: ops.flip(x, (axis,)),
        lambda: ops.strided_slice(x, (axis,), (size // 2,), (size,), (rng.choice([1, 2]),)),
        lambda: ops.concat((x, y if y.shape == x.shape else ops.abs(x)), axis),
        lambda: ops.pad(x, tuple(rng.choice([0, 0, 1, 2]) for _ in range(2 * x.ndim)), 0.5),
        lambda: ops.tile(x, tuple(1 + (d == axis) for d in range(x.ndim))),
        lambda: ops.set_value_with_tensor(
            x, ops.slice(ops.tanh(x), (axis,), (0,), (1,)), (size - 1,), (size,), (1,), (axis,)
        ),
        lambda: ops.sum(x, tuple({axis, other}), keepdim=x.ndim < 3),
        lambda: ops.max(x, (axis,), keepdim=True),
        lambda: ops.softmax(ops.tanh(x), axis),
        lambda: ops.cumsum(x, axis),
    ]
    if x.ndim > 1:
        steps.append(lambda: ops.tanh(ops.scale(ops.matmul(x, x, transpose_y=True), 0.01)))
    if isinstance(x.shape[-1], int):
        steps.append(lambda: linear(weight, x, rng.choice(SIZES)))
    if is_image:
        filters = rng.choice(SIZES) if groups == 1 else groups
        window = rng.choice([1, 3, 3]), rng.choice([1, 1, 2])
        steps += [lambda: conv(weight, x, filters, *window, groups)] * 6
        steps.append(lambda: ops.pool2d(x, (3, 3), (2, 2), (1, 1)))
    return steps


def random_case(seed):
    rng = random.Random(seed)

    def function(weight, *values):
        values = list(values)
        for _ in range(rng.randint(2, 10)):
            x, y = rng.choice(values[-2:]), rng.choice(values)
            if hint_of(product(x.shape)) < 50_000:
                with contextlib.suppress(InvalidOp):
                    values.append(rng.choice(_steps(rng, weight, x, y))())
        return values[-1], rng.choice(values)

    shape = [rng.choice(SIZES) for _ in range(rng.choice([1, 2, 3, 4, 4]))]
    dynamic = rng.sample(shape, rng.randint(0, len(shape) // 2))
    return Case(function, randn(*shape), randn(*shape), dynamic=dynamic)
