"""What the declarations promise without running anything: checks, sizes and documentation."""

import pytest

import op_docs
from paddlefx.paddle_dialect import DType, Tensor, ops
from paddlefx.paddle_dialect.ir.definition import OPS
from paddlefx.paddle_dialect.sizes.environment import SizeEnv, simplify
from paddlefx.paddle_dialect.sizes.expressions import Symbol, evaluate
from paddlefx.paddle_dialect.support.errors import InvalidOp


def f(*shape):
    return Tensor(shape, DType.FLOAT32)


def i(*shape):
    return Tensor(shape, DType.INT64)


def lstm(x, state, hidden_weight):
    weights = f(16, 3), hidden_weight, f(16), f(16)
    return ops.rnn(x, state, weights, input_size=3, hidden_size=4, mode="LSTM")


IMAGE = f(1, 4, 8, 8)

REJECTED = [
    (lambda: ops.add(f(2, 3), f(4)), "shapes [2, 3] and [4] do not broadcast"),
    (lambda: ops.add(f(2), i(2)), "operands mix float32 and int64"),
    (lambda: ops.relu(i(2)), "needs floating-point elements, not int64"),
    (lambda: ops.gelu(i(2)), "needs floating-point elements, not int64"),
    (lambda: ops.bitwise_and(f(2), f(2)), "needs integers or bool"),
    (lambda: ops.clip(f(2), 2.0, 1.0), "min 2.0 is above max 1.0"),
    (lambda: ops.pow(i(2), -1), "integers have no power -1"),
    (lambda: ops.where(f(2), f(2), f(2)), "'condition' must be bool"),
    (lambda: ops.dropout(f(2), p=1.5), "p must be between 0 and 1"),
    (lambda: ops.full((2, -1), 0), "a dimension cannot be -1"),
    (lambda: ops.full((2,), float("nan"), DType.INT32), "nan is not int32"),
    (lambda: ops.arange(0, 4, 0), "the step cannot be 0"),
    (lambda: ops.reshape(f(2, 3), (4, -1)), "cannot reshape float32[2, 3] to [4, -1]"),
    (lambda: ops.reshape(f(2, 3), (-1, -1)), "cannot reshape"),
    (lambda: ops.reshape(f(2, 3), (7,)), "cannot reshape"),
    (lambda: ops.transpose(f(2, 3), (0, -2)), "name a dimension twice"),
    (lambda: ops.expand(f(2, 3), (4, 3)), "cannot expand"),
    (lambda: ops.concat((f(2, 3), f(2, 4))), "must have shape [2, 3]"),
    (lambda: ops.split(f(5), (2, 2)), "sections [2, 2] do not add up to 5"),
    (lambda: ops.strided_slice(f(5), (0,), (0,), (5,), (0,)), "a step cannot be 0"),
    (lambda: ops.slice(f(5), (0,), (7,), (8,), (), (0,)), "must select one element"),
    (lambda: ops.set_value_with_tensor(f(5), f(3), (0,), (2,), (1,), (0,)), "cannot expand"),
    (lambda: ops.pad(f(5), (1, -1)), "a padding cannot be -1"),
    (lambda: ops.pad3d(f(1, 1, 1, 2, 2), (2, 0, 0, 0, 0, 0), "reflect"), "too small to pad by 2"),
    (lambda: ops.embedding(f(2), f(5, 3)), "must be int32 or int64"),
    (lambda: ops.take_along_axis(f(2, 3), i(4, 1), 1), "reaches outside"),
    (lambda: ops.sum(f(2, 3), (2,)), "axis 2 is out of range for rank 2"),
    (lambda: ops.max(f(0, 3), (0,)), "no elements to choose from"),
    (lambda: ops.matmul(f(2, 3), f(2, 3)), "contract sizes 3 and 2"),
    (lambda: ops.einsum((f(2, 2),), "ii->i"), "repeats a letter"),
    (lambda: ops.conv2d(IMAGE, f(2, 3, 1, 1)), "has 4 channels, but the filter takes 3"),
    (lambda: ops.conv2d(IMAGE, f(3, 2, 1, 1), groups=2), "3 filters do not make 2 groups"),
    (lambda: ops.conv2d(IMAGE, f(2, 4, 1, 1), groups=0), "do not make 0 groups"),
    (lambda: ops.conv2d(IMAGE, f(2, 4, 9, 9)), "is larger than the input"),
    (lambda: ops.conv2d(IMAGE, f(2, 4, 1, 1), (0, 1)), "the strides must be 2 positive sizes"),
    (lambda: ops.conv2d(IMAGE, f(2, 4, 1, 1), data_format="CHWN"), "'data_format' must be"),
    (lambda: ops.conv2d_transpose(IMAGE, f(4, 1, 1, 1), output_size=(9, 8)), "an output of 9"),
    (lambda: ops.pool2d(f(4, 8, 8), (2, 2)), "NCHW needs rank 4"),
    (lambda: ops.pool2d(IMAGE, (2, 2), paddings=(1,)), "the paddings must be 2 or 4 widths"),
    (lambda: ops.nearest_interp(IMAGE), "cannot resize"),
    (lambda: ops.layer_norm(f(2, 3), f(4)), "'scale' must have shape [3]"),
    (lambda: ops.layer_norm(f(2, 3), epsilon=0.1), "epsilon must be in [0, 0.001]"),
    (lambda: ops.batch_norm(IMAGE, f(3), f(4)), "'mean' must have shape [4]"),
    (lambda: ops.group_norm(IMAGE, groups=3), "4 channels do not make 3 groups"),
    (lambda: lstm(f(5, 2, 3), (f(1, 2, 4),), f(16, 4)), "LSTM has 2 states, not 1"),
    (lambda: lstm(f(5, 2, 3), (f(1, 2, 4),) * 2, f(16, 3)), "must have shape [16, 4]"),
]


@pytest.mark.parametrize(("call", "message"), REJECTED, ids=[text for _, text in REJECTED])
def test_a_bad_call_is_rejected_with_its_cause(call, message):
    with pytest.raises(InvalidOp) as error:
        call()
    assert message in str(error.value)


ON_IMAGES = {
    "conv2d": lambda x: ops.conv2d(x, f(6, 4, 3, 3), (2, 1), (1, 0)),
    "same_padding": lambda x: ops.conv2d(x, f(6, 4, 4, 1), (3, 2), padding_algorithm="SAME"),
    "conv2d_transpose": lambda x: ops.conv2d_transpose(x, f(4, 2, 3, 3), (2, 2), (1, 1)),
    "pool2d": lambda x: ops.pool2d(x, (3, 3), (2, 2), ceil_mode=True),
    "adaptive": lambda x: ops.pool2d(x, (3, 2), pooling_type="avg", adaptive=True),
    "interpolate": lambda x: ops.bilinear_interp(x, scale=(2.0, 1.5)),
    "reshape": lambda x: ops.reshape(x, (0, 2, -1)),
    "slice": lambda x: ops.strided_slice(x, (2, 3), (1, -1), (2**31 - 1, 2), (2, -1)),
    "norm": lambda x: ops.group_norm(x, f(4), groups=2),
    "attention": lambda x: ops.softmax(ops.matmul(x, x, transpose_y=True)) @ x,
    "tile": lambda x: ops.concat((ops.tile(x, (2, 1)), x), 2),
}


@pytest.mark.parametrize("hints", [(2, 9, 10), (None, None, None)], ids=["hinted", "unhinted"])
@pytest.mark.parametrize("name", ON_IMAGES)
def test_sizes_stay_symbolic(name, hints):
    env = SizeEnv()
    n, h, w = map(env.dimension, hints)
    result = ON_IMAGES[name](f(n, 4, h, w))
    assert all(isinstance(simplify(size), Symbol) for size in (n, h, w))
    other = {n: 5, h: 14, w: 23}
    assert all(eval(guard.source(lambda symbol: str(other[symbol]))) for guard in env.guards)
    shape = tuple(evaluate(size, other) for size in result.shape)
    assert shape == ON_IMAGES[name](f(5, 4, 14, 23)).shape


def test_no_helper_hides_an_op():
    for op in op_docs.documented_ops():
        assert getattr(ops, op.name, op) is OPS[op.name]


def test_the_reference_page_is_up_to_date():
    written = op_docs.PAGE.read_text(encoding="utf-8")
    assert written == op_docs.page(), "run: python tools/op_docs.py"
