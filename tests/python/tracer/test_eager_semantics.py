"""Corners of Python and Paddle in which a trace could silently differ from eager code."""

import functools
import inspect
import types

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import paddlefx

pytestmark = pytest.mark.filterwarnings("error:paddlefx")

X = paddle.to_tensor([[1.0, -2.0, 3.0, 0.5], [0.5, 4.0, -1.0, 2.0]])


def whole(function, backend="native"):
    return paddlefx.compile(function, backend, full_graph=True)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


def counted(calls):
    """How many traces and graph runs some calls take."""
    before = paddlefx.stats()
    calls()
    after = paddlefx.stats()
    return after.traces - before.traces, after.graph_runs - before.graph_runs


def doubled(original):
    return lambda *args, **kwargs: original(*args, **kwargs) * 2


def with_doubled_query(original):
    return lambda self, query, *rest: original(self, query * 2, *rest)


@pytest.mark.parametrize(
    ("owner", "name", "patched"),
    [
        (F, "linear", doubled),
        (paddle._C_ops, "softmax", doubled),
        (paddle.Tensor, "abs", doubled),
        (paddle.Tensor, "__add__", doubled),
        (nn.MultiHeadAttention, "_prepare_qkv", with_doubled_query),
        (nn.Linear, "__call__", doubled),
    ],
)
def test_a_later_patch_to_paddle_is_seen(owner, name, patched, monkeypatch):
    attention = nn.MultiHeadAttention(4, 2)

    def function(x):
        return attention(x[None]).abs() + 1

    compiled = whole(function, "paddle")
    before = [compiled(X) for _ in range(3)][-1]
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, patched(getattr(owner, name)))
        assert not np.allclose(before, function(X))
        assert_close(compiled(X), function(X))
    assert counted(lambda: assert_close(compiled(X), before)) == (0, 1)


@pytest.mark.parametrize("maxsize", [None, 0, 1, 2])
@pytest.mark.parametrize("typed", [False, True])
def test_a_cached_function_runs_when_eager_code_runs_it(maxsize, typed):
    def observe(wrap):
        state = types.SimpleNamespace(offset=0)

        @functools.lru_cache(maxsize, typed)
        def order(length, *, step=1):
            return paddle.randperm(length) * step + state.offset

        def function(x):
            state.offset = 5
            y = order(x.shape[0]) + order(x.shape[0], step=2) * 10
            state.offset = 1
            return x + y

        paddle.seed(3)
        run = wrap(function)
        results = [run(paddle.arange(n)).tolist() for n in (5, 5, 6, 6, 5, 6, 6)]
        return results, order.cache_info()

    assert observe(lambda function: whole(function, "paddle")) == observe(lambda function: function)


def test_a_cached_result_needs_no_break():
    mask = functools.cache(lambda size: paddle.ones([size]).cumsum())
    compiled = whole(lambda x: (x + 1) * mask(4) + 1)
    compiled(X), compiled(X)
    assert counted(lambda: assert_close(compiled(X), (X + 1) * mask(4) + 1)) == (0, 1)


def test_the_flag_that_checks_for_nan():
    compiled = whole(lambda x: paddle.log(x) + 1)
    compiled(X)
    paddle.set_flags({"FLAGS_check_nan_inf": 1})
    try:
        with pytest.raises(RuntimeError, match="NAN"):
            compiled(X)
    finally:
        paddle.set_flags({"FLAGS_check_nan_inf": 0})
    assert counted(lambda: compiled(X)) == (0, 1)


@pytest.mark.parametrize(
    "function",
    [lambda x, n: x * n, lambda x, n: n * x, lambda x, n: x / n, lambda x, n: x / int(n)],
)
def test_the_sign_of_zero_with_a_changing_number(function):
    compiled, x = whole(function), paddle.to_tensor([0.0, -0.0])
    for number in (-2.0, -3.0, 4.0):
        assert compiled(x, number).numpy().tobytes() == function(x, number).numpy().tobytes()


def test_a_flat_iterator():
    def function(x, array):
        array.flat[0] += 1
        return x + 1, np.arange(3).flat

    array = np.zeros(4)
    assert list(paddlefx.compile(function)(X, array)[1]) == [0, 1, 2]
    assert array.tolist() == [1, 0, 0, 0]


def test_an_exit_method_is_given_a_traceback():
    class Quiet:
        def __enter__(self):
            return self

        def __exit__(self, kind, error, traceback):
            return traceback is not None

    def function(x):
        with Quiet():
            raise KeyError
        return x + 1

    assert_close(whole(function)(X), X + 1)


def test_a_bare_raise():
    def function(x):
        try:
            raise
        except RuntimeError as error:
            return x + 1, str(error)

    compiled = whole(function)
    assert compiled(X)[1] == function(X)[1]
    try:
        raise KeyError("outer")
    except KeyError:
        with pytest.raises(KeyError, match="outer"):
            compiled(X)


@pytest.mark.parametrize("offset", [0, 2])
def test_inputs_that_wrap_one_array(offset):
    def function(x, y):
        x.add_(paddle.ones([4]))
        return y * 2

    def call(run, shares):
        array = np.zeros(8, "float32")
        other = array if shares else array.copy()
        return run(paddle.from_dlpack(array[:4]), paddle.from_dlpack(other[offset : offset + 4]))

    compiled = paddlefx.compile(function)
    for shares in (False, True, False):
        assert_close(call(compiled, shares), call(function, shares))


def test_masked_sizes_of_zero_and_one():
    def function(x, first, second):
        total = x[first] + x[second]
        return paddle.ones_like(total), total.mean()

    masks = [paddle.arange(4) < count for count in range(3)]
    for run in (whole(function), paddlefx.export(function, X[0], masks[2], masks[2])):
        for first, second in [(0, 1), (1, 0), (1, 2), (2, 2)]:
            arguments = X[0], masks[first], masks[second]
            for pair in zip(run(*arguments), function(*arguments), strict=True):
                assert_close(*pair)


def test_a_masked_tensor_that_does_not_split_evenly():
    def function(x, mask):
        return x[mask].split(2)

    even, odd = paddle.arange(4) < 2, paddle.arange(4) < 3
    for run in (whole(function), paddlefx.export(function, X[0], even)):
        assert [part.tolist() for part in run(X[0], even)] == [[1], [-2]]
        with pytest.raises(ValueError):
            run(X[0], odd)


@pytest.mark.parametrize("earlier", [(), (2, 3)])
@pytest.mark.parametrize("size", [2**30, 2**32])
def test_a_size_that_overflows_raises(earlier, size):
    compiled = whole(lambda x, n: x.expand([n, n, 4]).sum())
    assert [float(compiled(paddle.ones([4]), n)) for n in earlier] == [4 * n * n for n in earlier]
    with pytest.raises(MemoryError):
        compiled(paddle.ones([4]), size)
    assert float(compiled(paddle.ones([4]), 5)) == 100


ON_ARRAYS = {
    "to_tensor": lambda a: paddle.to_tensor(a) * 2,
    "dtype": lambda a: paddle.to_tensor(a, "float64").sum(),
    "constructor": lambda a: paddle.Tensor(a) + 1,
    "operand": lambda a: X[0] * a,
    "numpy first": lambda a: paddle.to_tensor((a.astype(np.float64).T[None] - 0.5) / 2) + 1,
    "functions": lambda a: paddle.to_tensor(np.expand_dims(np.asarray(a), axis=0)) + 1,
    "metadata": lambda a: paddle.to_tensor(a).reshape([len(a) * a.shape[1]]) * a.ndim,
    "index": lambda a: X[(a > 0).astype("int64")] + 1,
}


@pytest.mark.parametrize("use", ON_ARRAYS)
def test_numpy_arrays_as_inputs_do_not_retrace(use):
    def function(batch):
        return ON_ARRAYS[use](batch["image"])

    def call_with(*rows):
        for count in rows:
            batch = {"image": np.random.randn(count, 4).astype("float32")}
            assert_close(compiled(batch), function(batch))

    compiled = whole(function, "paddle")
    assert counted(lambda: call_with(3, 3, 3, 3)) == (1, 4)
    call_with(5, 6)
    assert counted(lambda: call_with(7, 8)) == (0, 2)


def test_an_array_in_an_attribute_becomes_an_input_once_it_changes():
    state = types.SimpleNamespace(bias=np.zeros(4, "float32"))
    compiled = whole(lambda x: x + paddle.to_tensor(state.bias), "paddle")

    def calls():
        for step in range(6):
            state.bias[:] = step
            assert_close(compiled(X), X + step)

    assert counted(calls) == (2, 6)


def test_an_array_argument_that_gives_a_shape():
    compiled = whole(lambda x, shape: x.reshape(paddle.to_tensor(shape).tolist()), "paddle")
    for shape in ([4, 2], [8, 1]):
        assert compiled(X, np.array(shape)).shape == shape


def test_a_write_to_an_array_argument():
    def function(array):
        array += 1
        array[::2][0] = 7
        return paddle.to_tensor(array) * 2

    compiled, ours, theirs = paddlefx.compile(function), np.zeros(3), np.zeros(3)
    for _ in range(3):
        assert_close(compiled(ours), function(theirs))
    assert_close(ours, theirs)


WRITES = {
    "copy_": lambda memory, x: memory.copy_(x, True),
    "view": lambda memory, x: memory[:2].copy_(x[:2], True),
    "set_value": lambda memory, x: memory.set_value(x),
    "out": lambda memory, x: paddle.exp(x, out=memory),
    "assign": lambda memory, x: paddle.assign(x, memory),
    "add_": lambda memory, x: memory.add_(x),
    "both": lambda memory, x: memory.add_(x).copy_(x, True),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_write_raises_the_version_only_if_it_does_eagerly(write, is_buffer):
    def observe(wrap):
        layer, memory = nn.Layer(), paddle.zeros([4])
        layer.register_buffer("memory", memory)
        wrap(lambda x: WRITES[write](layer.memory if is_buffer else memory, x))(X[0])
        return memory.numpy().round(4).tolist(), memory.inplace_version > 0

    assert observe(whole) == observe(lambda function: function)


def _negating(x, inplace=False, name=None):
    return -x


def _ignoring_the_layer(self, x):
    return x


@pytest.mark.parametrize(
    ("function", "field", "value"),
    [
        (F.silu, "__code__", _negating.__code__),
        (F.elu, "__defaults__", (3.0, None)),
        (nn.Layer.__call__, "__code__", _ignoring_the_layer.__code__),
    ],
)
def test_a_patch_to_the_code_or_defaults_of_a_function_is_seen(function, field, value, monkeypatch):
    function = inspect.unwrap(function)
    block = nn.Sequential(nn.Linear(4, 4), nn.Silu())

    def model(x):
        return F.elu(block(x) - 1)

    compiled = whole(model, "paddle")
    before = [compiled(X) for _ in range(3)][-1]
    with monkeypatch.context() as patch:
        patch.setattr(function, field, value)
        assert not np.allclose(before, model(X))
        assert_close(compiled(X), model(X))
    assert_close(compiled(X), before)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: paddle.index_select(x, i)[:0],
        lambda x, i: (paddle.index_select(x, i) + 1)[:0].sum(),
        lambda x, i: (paddle.index_select(x, i) + 1)[0].exp(),
        lambda x, i: (paddle.index_select(x, paddle.to_tensor([9])), x + 1)[1],
        lambda x, i: (paddle.index_select(paddle.ones([2]), paddle.to_tensor([9])), x + 1)[1],
    ],
)
def test_an_index_out_of_range_raises_though_nothing_reads_what_it_picks(function):
    for run in (function, whole(function)):
        with pytest.raises(ValueError):
            run(X, paddle.to_tensor([0, 9]))


@pytest.mark.parametrize("factor", [np.inf, -np.inf, 1e38])
@pytest.mark.parametrize("is_norm", [False, True])
@pytest.mark.parametrize("backend", ["native", "paddle"])
@paddle.no_grad()
def test_an_extreme_factor_is_not_folded_into_a_convolution(factor, is_norm, backend):
    conv, norm = nn.Conv2D(2, 2, 1, bias_attr=False), nn.BatchNorm2D(2)
    conv.weight.set_value(np.float32([20, -10, 0, 10]).reshape(2, 2, 1, 1))
    norm.eval()
    # Eager's batch norm has a NaN of its own for an infinite scale.
    factor = np.clip(factor, -1e38, 1e38) if is_norm else factor

    def model(x):
        return norm(conv(x)) if is_norm else conv(x) * norm.weight.reshape([2, 1, 1])

    compiled, x = whole(model, backend), paddle.full([1, 2, 3, 3], 1e-3)
    for value in (2.0, factor, 3.0):
        norm.weight.set_value(np.float32([value, 1]))
        assert_close(compiled(x), model(x))
    norm.weight.set_value(np.float32([factor, 1]))
    program = paddlefx.export(model, x)
    for given in (x, x.numpy()):
        assert_close(program(given), model(x))
