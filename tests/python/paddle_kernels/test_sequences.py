"""LoD tensors through compiled code: the same rows and the same LoD as in eager code."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import _C_ops, _legacy_C_ops

import paddlefx
from cases.fused_cases import assert_close
from harness.saved_programs import SavedModel
from paddlefx.lowering import paddle as kernels
from paddlefx.paddle_dialect.ir.arguments import leaves
from paddlefx.paddle_dialect.support.stats import COUNTERS
from paddlefx.paddle_dialect.text import storage

BACKENDS = ["reference", "native", "paddle"]
BATCHES = [0, 3, 4, 9], [0, 1, 1, 6, 8, 9], [0, 13], [0, 0, 4, 4]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def sequences(*levels, width=6):
    rows = paddle.rand([levels[-1][-1], width])
    rows.get_tensor().set_lod(list(levels))
    return rows


def pool(x, kind="SUM"):
    return _C_ops.sequence_pool(x, False, kind, -1.0)


def assert_same_sequences(got, expected):
    got, expected = list(leaves(got)), list(leaves(expected))
    assert_close(got, expected)
    assert [t.get_tensor().lod() for t in got] == [t.get_tensor().lod() for t in expected]


FILTER, STATE, BIAS = paddle.randn([18, 5]), paddle.randn([2, 6]), paddle.randn([1, 6])


def pools(x):
    return [pool(x - 0.5, kind) for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")]


def convolutions(x):
    return [_C_ops.sequence_conv(x, None, FILTER, 3, False, start, 1) for start in (-4, -1, 0, 2)]


def recurrences(x):
    return (
        _C_ops.gru(x, None, STATE, None, "tanh", "sigmoid", False, False, False),
        _C_ops.gru(x, pool(x)[:, :2] * 1.5, STATE, BIAS, "relu", "tanh", True, True, False),
    )


def centred(x):
    return x - _legacy_C_ops.sequence_expand(pool(x, "AVERAGE"), x, "ref_level", 0)


def counts(x):
    return [_C_ops.cvm(x, x[:, :2], use_cvm) for use_cvm in (True, False)]


def plain_ops(x):
    other = paddle.ones(x.shape)
    kept = x @ FILTER[:6], F.relu(x + other), paddle.concat([x, other], 1), x[:, :2] * 2
    return (
        *kept,
        paddle.concat([x, x * 2]),
        other + x,
        x.sum(1),
        paddle.zeros_like(x),
        x.T + 1,
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [pools, convolutions, recurrences, centred, counts, plain_ops])
def test_sequence_ops_as_the_offsets_change(function, backend, monkeypatch):
    monkeypatch.setattr(COUNTERS, "fallback_ops", set())
    compiled = paddlefx.compile(function, backend=backend, full_graph=True)
    for offsets in BATCHES:
        x = sequences(offsets)
        assert_same_sequences(compiled(x), function(x))
    assert not paddlefx.stats().fallback_ops


@pytest.mark.parametrize("backend", BACKENDS)
def test_pooling_peels_off_one_level_at_a_time(backend):
    def function(x):
        return pool(x), pool(pool(x) * 2, "MAX")

    x = sequences([0, 1, 3], [0, 2, 3, 7])
    assert_same_sequences(
        paddlefx.compile(function, backend=backend, full_graph=True)(x), function(x)
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_stays_in_its_own_sequence(backend):
    x = sequences(BATCHES[0])
    x[3, 0] = float("nan")
    pooled = paddlefx.compile(pool, backend=backend, full_graph=True)(x)
    assert paddle.isnan(pooled).nonzero().tolist() == [[1, 0]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_input_without_offsets_raises_as_in_eager_code(backend):
    compiled = paddlefx.compile(pool, backend=backend, full_graph=True)
    compiled(sequences(BATCHES[0]))
    with pytest.raises(ValueError, match="LoD"):
        compiled(paddle.rand([9, 6]))


def test_offsets_cross_a_graph_break():
    def function(x):
        doubled = x * 2
        return pool(paddle.concat([x, doubled])) if doubled.sum().item() > 0 else None

    x = sequences(BATCHES[0])
    assert_same_sequences(paddlefx.compile(function)(x), function(x))


GRADIENTS = {
    "pooled counts": lambda x, clicks: _C_ops.cvm(pool(x * x, "MAX"), clicks, True),
    "counts of rows": lambda x, clicks: _C_ops.cvm(x * x, clicks, False),
    "convolution": lambda x, clicks: convolutions(x.tanh())[1],
    "recurrence": lambda x, clicks: recurrences(x.tanh())[0],
    "expansion": lambda x, clicks: centred(x.tanh()),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_are_paddles_own(name):
    function, x, clicks = GRADIENTS[name], sequences(BATCHES[0]), paddle.rand([3, 2])
    x.stop_gradient = False
    compiled = paddlefx.compile(function, full_graph=name != "counts of rows")
    for _ in range(2):  # the first backward pass may be replayed, and the second compiled
        losses = (each(x, clicks).square().sum() for each in (compiled, function))
        assert_close(*(paddle.grad(loss, [x]) for loss in losses))


def tagger(x):
    rows = F.relu(_C_ops.sequence_conv(x, None, FILTER, 3, False, -1, 1) + BIAS[0, :5])
    return rows, pool(rows, "SQRT")


@pytest.mark.parametrize("backend", BACKENDS)
def test_offsets_survive_save_and_load(backend, tmp_path):
    paddlefx.export(tagger, sequences(BATCHES[0])).save(tmp_path / "tagger.mlir")
    x = sequences(BATCHES[1])
    assert_same_sequences(paddlefx.load(tmp_path / "tagger.mlir", backend=backend)(x), tagger(x))


def test_paddle_inference_runs_an_emitted_sequence_model(tmp_path):
    paddlefx.export(tagger, sequences(BATCHES[0])).save(tmp_path / "tagger.mlir")
    kernels.save_inference_model(storage.load(tmp_path / "tagger.mlir").main, tmp_path / "out")
    x = sequences(BATCHES[1])
    got = SavedModel(tmp_path / "out").run_in_paddle_inference([np.array(x)], [[BATCHES[1]]])
    assert_close(got, tagger(x))
