"""Small random graphs with awkward sizes, dtypes and values, on which back ends must agree.

Back ends may round sums and functions differently. So an op that jumps, such as `floor`, `<` or a
division near 0, reads only values that every back end computes to the same bits.
"""

import contextlib
import functools
import random

import numpy as np

from fuzz import native_fuzz
from fuzz.random_graphs import Sample
from paddlefx.paddle_dialect import DType, ops
from paddlefx.paddle_dialect.ir.arguments import leaves
from paddlefx.paddle_dialect.ops.checks import replaced
from paddlefx.paddle_dialect.sizes.environment import hint_of
from paddlefx.paddle_dialect.sizes.expressions import evaluate
from paddlefx.paddle_dialect.support.errors import InvalidOp

DTYPES = (
    *[DType.FLOAT32] * 12,
    *[DType.FLOAT64, DType.INT32, DType.INT64] * 2,
    *(DType.BOOL, DType.UINT8, DType.INT8, DType.INT16, DType.FLOAT16, DType.BFLOAT16),
)
SIZES = (0, *[1, 2, 3, 5] * 4, 4, 6, 7, 7, 8, 9, 16, 17, 33)
NOT_FINITE = (np.nan, np.inf, -np.inf, -0.0)
MOST_ELEMENTS = 3000


def _named(names):
    return tuple(getattr(ops, name) for name in names.split())


SMOOTH = _named(
    "tanh sigmoid erf silu gelu softsign softplus hardswish hardsigmoid elu leaky_relu mish atan "
    "relu relu6 abs square assign detach"
)
JUMPY = _named(
    "floor ceil round trunc sign exp log sqrt rsqrt reciprocal sin cos isnan isinf isfinite "
    "logical_not bitwise_not hardshrink thresholded_relu"
)
SMOOTH_PAIRS = _named("add subtract multiply maximum minimum")
JUMPY_PAIRS = _named(
    "divide floor_divide remainder equal not_equal less_than greater_equal logical_and logical_or "
    "logical_xor bitwise_and bitwise_or bitwise_xor"
)
KEEP_BITS = {
    *SMOOTH_PAIRS,
    *_named(
        "parameter full full_like constant assign detach cast abs relu floor ceil round trunc sign "
        "where masked_fill clip max min reshape flatten squeeze unsqueeze transpose expand tile "
        "concat stack flip roll slice strided_slice split unbind pad tril triu gather index_select "
        "take_along_axis embedding set_value_with_tensor repeat_interleave"
    ),
}


class WildSample(Sample):
    """Two to four random steps. Every value that nothing reads is an output."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.is_tame = self.dice.random() < 0.7
        self._draws = []
        super().__init__(WildSample._build, seed, self.dice.choice(DTYPES))

    def pick(self, *options):
        return self.dice.choice(options)

    def larger_arrays(self):
        """Inputs with other symbolic sizes, or None if the graph's guards allow none."""
        sizes = {s: s.hint + self.pick(0, 1, 8) for s in self.graph.sizes.symbols}
        guards = (f"{evaluate(g.size, sizes)} {g.relation} 0" for g in self.graph.sizes.guards)
        if all(sizes[s] == s.hint for s in sizes) or not all(map(eval, guards)):
            return None
        pairs = zip(self._draws, self.graph.inputs, strict=True)
        return [draw([evaluate(size, sizes) for size in given.shape]) for draw, given in pairs]

    def _build(self):
        rank = self.pick(0, 1, 1, 2, 2, 2, 3, 3, 4, 4)
        sizes = [self.pick(*(SIZES if rank < 3 else SIZES[:-4])) for _ in range(rank)]
        symbolic = [self._is_dynamic and self.coin() for _ in sizes]
        pairs = zip(sizes, symbolic, strict=True)
        shape = [self.graph.sizes.dimension(n) if is_free else n for n, is_free in pairs]
        self.values = [self._input(shape, functools.partial(self._numbers, self.dtype))]
        wanted = 1 + self.dice.randint(2, 4)
        for _ in range(40):
            if len(self.values) < wanted:
                self._step(self.pick(*self.values[-2:], self.values[-1]))
        self._erase_failed_steps()
        return [value for value in self.values if not value.users] + self.dice.sample(
            self.values, self.pick(0, 0, 1)
        )

    def _step(self, x):
        families = [self._elementwise] * 3 + [self._reductions, self._movements, self._lookups]
        families += [self._views] * 2 * bool(x.ndim) + [self._layers] * 2 * x.dtype.is_float
        with contextlib.suppress(InvalidOp):
            results = leaves(self.pick(*self.pick(*families)(x))())
            self.values += [t for t in results if hint_of(t.numel) <= MOST_ELEMENTS]

    def _erase_failed_steps(self):
        self.graph.set_outputs(self.values)
        self.graph.erase_dead_nodes()

    # Operands

    def _numbers(self, dtype, shape):
        if dtype is DType.BOOL:
            return np.asarray(self.random.random(shape) < 0.5)
        array = self.random.integers(-12, 13, shape)
        if dtype.is_float:
            array, awkward = array / 4, self.random.choice(NOT_FINITE, shape)
        else:
            limits = np.iinfo(dtype.numpy)
            array, awkward = (
                array + (array == 0),
                self.random.choice([0, limits.min, limits.max], shape),
            )
        is_awkward = self.random.random(shape) < (0 if self.is_tame else 0.15)
        return np.where(is_awkward, awkward, array).astype(dtype.numpy)

    def _input(self, shape, draw):
        self._draws.append(draw)
        return self.given(draw([hint_of(size) for size in shape]), shape)

    def weight(self, *shape, low=-1.0, dtype=None):
        array = self.random.integers(int(low * 4), 5, shape) / 4
        return self.stored(np.asarray(array).astype((dtype or self.dtype).numpy))

    def _partner(self, x, dtype=None, must_be_exact=False):
        """A tensor that broadcasts with `x`: an earlier value, a weight, a number or an input."""
        dtype = dtype or x.dtype
        earlier = [y for y in self.values if y.dtype is dtype and _broadcasts(x, y)]
        earlier = [y for y in earlier if is_exact(y) or not must_be_exact]
        shape = [self.pick(1, size, size) for size in x.shape[self.pick(0, 0, 1, x.ndim) :]]
        draw = functools.partial(self._numbers, dtype)
        match self.dice.randrange(5):
            case 0 | 1 if earlier:
                return self.pick(*earlier)
            case 2 if all(isinstance(size, int) for size in shape):
                return self.stored(draw(shape))
            case 3:
                return ops.full(self.pick((), (1,)), self.pick(0, 1, 1, 2), dtype)
        return self._input(shape, draw)

    def _positions(self, limit, *shape):
        """Now and then one is out of range."""
        high = max(hint_of(limit), 1) + (self.dice.random() < 0.1)
        dtype = self.pick("int32", "int64")
        return self._input(shape, lambda sizes: self.random.integers(0, high, sizes, dtype))

    def _axis(self, x):
        return self.dice.randrange(-x.ndim, x.ndim) if x.ndim else 0

    # Families of steps

    def _elementwise(self, x):
        def pair(op, must_be_exact=False):
            y = self._partner(x, must_be_exact=must_be_exact)
            return op(x, y) if self.coin() else op(y, x)

        factor = self.pick(1, -1, 2, 0.5 if x.dtype.is_float else 3)
        steps = [
            lambda: self.pick(*SMOOTH)(x),
            *[lambda: pair(self.pick(*SMOOTH_PAIRS))] * 2,
            lambda: ops.scale(x, factor, self.pick(0, 0, 1), self.coin()),
            lambda: ops.clip(x, self.pick(0, 1), 2),
            lambda: ops.where(self._partner(x, DType.BOOL), x, self._partner(x)),
        ]
        if is_exact(x):
            # C leaves it open which integer a NaN, or a float out of range, becomes.
            is_safe = not x.dtype.is_float or (self.is_tame and x.producer is None)
            dtypes = [d for d in DTYPES if is_safe or not d.is_integer]
            steps += [
                lambda: self.pick(*JUMPY)(x),
                *[lambda: pair(self.pick(*JUMPY_PAIRS), must_be_exact=True)] * 2,
                lambda: ops.cast(x, self.pick(*dtypes)),
            ]
        return steps

    def _reductions(self, x):
        axis, keep = self._axis(x), self.coin()
        axes = self.pick((axis,), (axis,), (), (0, -1))
        steps = [
            lambda: ops.sum(x, axes, keepdim=keep),
            lambda: self.pick(ops.mean, ops.max, ops.min, ops.logsumexp)(x, axes, keep),
            lambda: ops.cumsum(x, axis, False, self.coin(), self.coin()),
            lambda: self.pick(ops.softmax, ops.log_softmax)(x, axis),
        ]
        if is_exact(x):
            steps.append(lambda: self.pick(ops.argmax, ops.argmin)(x, axis, keep))
            steps.append(lambda: self.pick(ops.all, ops.any)(x, axes, keep))
        return steps

    def _movements(self, x):
        axis = self._axis(x)
        start, end = (self.dice.randint(-4, 6) for _ in range(2))
        return [
            lambda: ops.unsqueeze(x, (axis,)) if x.ndim < 5 else ops.squeeze(x),
            lambda: ops.squeeze(x),
            lambda: ops.expand(x, (self.size(1, 3), *x.shape)[-5:]),
            lambda: ops.stack((x, x), axis) if x.ndim < 5 else x,
            lambda: ops.slice(x, (axis,), (start,), (end,)),
            lambda: ops.strided_slice(x, (axis,), (start,), (end,), (self.pick(1, 2, 3),)),
            lambda: ops.roll(x, (start,), (axis,)),
            lambda: ops.split(x, (1, -1), axis),
            lambda: ops.repeat_interleave(x, 2, axis),
            lambda: self.pick(ops.tril, ops.triu)(x, start),
            lambda: ops.full_like(x, 1),
        ]

    def _lookups(self, x):
        if not x.ndim:
            return self._movements(x)
        axis = self._axis(x)
        size, count = x.shape[axis], self.pick(*SIZES[:-4])
        along = replaced(x.shape, axis % x.ndim, count)
        return [
            lambda: self.pick(ops.gather, ops.index_select)(x, self._positions(size, count), axis),
            lambda: ops.take_along_axis(x, self._positions(size, *along), axis),
            lambda: ops.embedding(self._positions(x.shape[0], count, 2), x),
        ]

    def _views(self, x):
        weight = functools.partial(self.weight, dtype=x.dtype)
        y = self.pick(*(value for value in self.values if value.dtype is x.dtype))
        return native_fuzz._steps(self.dice, weight, x, y) if 0 not in x.shape[1:2] else [lambda: x]

    def _layers(self, x):
        """What the fusion passes look for."""
        self.dtype = x.dtype
        if not x.ndim or not isinstance(x.shape[-1], int):
            return self._elementwise(x)
        width = x.shape[-1]
        steps = [
            lambda: self.linear(x, self.pick(*SIZES)),
            lambda: ops.relu(self.linear(ops.relu(self.linear(x, 3, True)), width, True)),
            lambda: self.norm(
                self.add(x, self.pick(ops.tanh, lambda x: self.linear(x, width))(x)), 0.5
            ),
            lambda: ops.softmax(self.times(ops.matmul(x, x, transpose_y=True), 0.125)) @ x,
        ]
        if x.ndim == 4 and isinstance(x.shape[1], int):
            steps += [lambda: self._conv_bn(x)] * 3
        return steps

    def _conv_bn(self, x):
        filters, window = self.pick(1, 3, 8), self.pick(1, 3)
        filter = self.weight(filters, x.shape[1], window, window)
        y = ops.conv2d(x, filter, (self.pick(1, 2), 1), (window // 2,) * 2)
        y = ops.batch_norm(y, *(self.weight(filters, low=0.25) for _ in range(4)))
        return ops.relu(y) if self.coin() else y


def _broadcasts(x, y):
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


def is_exact(tensor):
    node = tensor.producer
    if node is None or not tensor.dtype.is_float:
        return True
    return node.op in KEEP_BITS and all(map(is_exact, node.operands))
