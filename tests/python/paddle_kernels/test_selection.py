"""A GPU kernel is chosen only for the widths, dtypes, batches and cards on which it is right."""

import numpy as np
import paddle
import pytest

from cases.fused_cases import CASES, Example, int8_decoder
from harness.saved_programs import SavedModel
from paddlefx.lowering import paddle as kernels
from paddlefx.lowering.paddle import graphs
from paddlefx.lowering.paddle.selection import FusionTarget, select
from paddlefx.paddle_dialect import DType, Tensor, ops
from paddlefx.paddle_dialect.ir.weights import Stored

pytestmark = pytest.mark.usefixtures("cpu_as_gpu")

F16, F32 = DType.FLOAT16, DType.FLOAT32
AMPERE, TURING, SAVED = (
    FusionTarget("gpu", 80),
    FusionTarget("gpu", 75),
    FusionTarget("gpu", is_saved=True),
)


class Shapes(Example):
    """Its weights take no memory."""

    def weight(self, *shape, dtype=None):
        dtype = dtype or self.dtype
        zeros = Stored(np.broadcast_to(np.zeros((), dtype.numpy), shape))
        return self.graph.add_parameter("w", zeros, Tensor(shape, dtype))


def chosen(build, dtype=F32, target=AMPERE, **options):
    selection = select(Shapes(build, dtype, **options).graph, target)
    return [call.kernel.name for call in selection.fused_calls.values()]


@pytest.mark.parametrize(
    ("width", "norm_first", "is_chosen"),
    [
        (64, True, False),
        (832, True, False),
        (1024, True, True),
        (64, False, True),
        (2048, True, False),
        (2048, False, False),
    ],
)
def test_the_int8_stack_needs_a_width_at_which_its_norm_is_right(width, norm_first, is_chosen):
    assert bool(chosen(lambda e: int8_decoder(e, norm_first, width=width, layers=1))) == is_chosen


def test_the_int8_stack_is_not_given_float16():
    assert not chosen(CASES["fused_multi_transformer_int8"], F16)


def residual_norm(e, width):
    x = e.input(1, 2, width)
    return ops.fused_bias_dropout_residual_layer_norm(x, x, None, e.weight(width), e.weight(width))


def attention_weights(e, width):
    qkv = e.weight(3, width // 64, 64, width), e.weight(3, width // 64, 64)
    return e.weight(width), e.weight(width), *qkv, e.weight(width, width), e.weight(width)


def feedforward_weights(e, width):
    return e.weight(width, 8), e.weight(8), e.weight(8, width), e.weight(width)


def attention(e, width, norm_first=False):
    weights = attention_weights(e, width)
    return ops.fused_attention(e.input(1, 2, width), *weights[:4], None, *weights[4:], norm_first)


def feedforward(e, width, norm_first=False):
    weights = *feedforward_weights(e, width), e.weight(width), e.weight(width)
    return ops.fused_feedforward(e.input(1, 2, width), *weights, norm_first)


def stack(e, width):
    norm = e.weight(width), e.weight(width)
    weights = *attention_weights(e, width), *norm, *feedforward_weights(e, width)
    return ops.fused_multi_transformer(e.input(1, 2, width), *zip(weights))


@pytest.mark.parametrize("build", [residual_norm, attention, feedforward, stack])
def test_no_kernel_runs_the_residual_norm_at_the_width_of_its_race(build):
    (kernel,) = chosen(lambda e: build(e, 1024), F16)
    assert kernel not in chosen(lambda e: build(e, 2048), F16)


@pytest.mark.parametrize("build", [attention, feedforward])
def test_a_pre_norm_block_has_no_such_race(build):
    assert chosen(lambda e: build(e, 2048, True)) == [f"fused_{build.__name__}"]


@pytest.mark.parametrize(
    ("dtype", "width", "activation", "target", "is_chosen"),
    [
        (F16, 8, "relu", TURING, False),
        (F16, 8, "relu", SAVED, False),
        (F16, 8, "relu", AMPERE, True),
        (F16, 7, "relu", TURING, True),
        (F16, 8, "", TURING, True),
        (F32, 8, "relu", TURING, True),
    ],
)
def test_fc_avoids_the_reversed_relu_of_older_cards(dtype, width, activation, target, is_chosen):
    def build(e):
        return ops.fc(e.input(2, 4), e.weight(4, width), e.weight(width), 1, activation)

    assert bool(chosen(build, dtype, target)) == is_chosen


@pytest.mark.parametrize(
    ("case", "dtype"), [("fused_multi_transformer", F16), ("fused_multi_transformer_int8", F32)]
)
def test_the_stacks_need_ampere(case, dtype):
    assert chosen(CASES[case], dtype)[0].startswith(case)
    assert set(chosen(CASES[case], dtype, TURING)) <= {"fused_attention", "fused_feedforward"}


def test_compiling_asks_which_card_it_is(monkeypatch):
    monkeypatch.setattr(graphs, "capability_of", lambda place: 75)
    assert not kernels.compile_graph(Example(CASES["fused_multi_transformer_int8"]).graph).kernels


def multihead_matmul(e, batch):
    return ops.multihead_matmul(
        e.input(batch, 1, 4), e.weight(4, 3, 4), e.weight(3, 4), None, 1.0, 2
    )


def fused_embedding_eltwise_layernorm(e, batch=2, epsilon=1e-5):
    ids, table = e.given(np.zeros((batch, 1), np.int64), [0]), e.weight(3, 4)
    return ops.fused_embedding_eltwise_layernorm((ids, ids), (table, table), epsilon=epsilon)


@pytest.mark.parametrize("build", [multihead_matmul, fused_embedding_eltwise_layernorm])
def test_a_batch_must_be_known_to_fit_the_grid(build):
    assert chosen(lambda e: build(e, 65_535)) == [build.__name__]
    assert build.__name__ not in chosen(lambda e: build(e, 65_536))
    for target in (SAVED, FusionTarget("gpu", 80, is_nested=True)):
        found = chosen(lambda e: build(e, 2), target=target, dynamic=True, hinted=True)
        assert build.__name__ not in found


def skip_layernorm(e, epsilon):
    return ops.skip_layernorm(e.input(1, 2, 4), e.input(1, 2, 4), epsilon=epsilon)


@pytest.mark.parametrize("build", [skip_layernorm, fused_embedding_eltwise_layernorm])
def test_an_epsilon_must_not_round_to_zero(build):
    assert chosen(lambda e: build(e, epsilon=1e-12), F32)
    assert not chosen(lambda e: build(e, epsilon=1e-12), F16)


def test_a_residual_without_relu_is_added_after_the_fused_convolution():
    selection = select(Example(CASES["conv2d_fusion/no_activation"]).graph, AMPERE)
    ((node, call),) = selection.fused_calls.items()
    assert node["arguments"][call.names.index("residual_data")] is None
    assert selection.graph.outputs[0].producer.op is ops.add


def test_a_cpu_build_saves_the_float16_ops_that_replace_a_kernel(tmp_path):
    def build(e):
        hidden = ops.fc(e.input(2, 4), e.weight(4, 8), e.weight(8), 1, "relu")
        return ops.skip_layernorm(hidden, hidden, e.weight(8), e.weight(8))

    kernels.save_inference_model(Example(build, F16, dynamic=True).graph, tmp_path / "model", "gpu")
    model = SavedModel(tmp_path / "model")
    computing = [op for op in model.ops if op.num_operands()]
    names = [op.name().removeprefix("pd_op.") for op in computing]
    assert names == ["matmul", "add", "relu", "add", "layer_norm", "fetch"]
    values = [value for op in computing for value in (*op.operands_source(), op.result(0))]
    assert {value.dtype for value in values} == {paddle.float16}


@pytest.mark.parametrize("build", [residual_norm, attention, feedforward, stack])
def test_a_cpu_build_saves_a_float16_block_of_the_racy_width(build, tmp_path):
    example = Shapes(lambda e: build(e, 2048), F16, dynamic=True)
    kernels.save_inference_model(example.graph, tmp_path / "model", "gpu")
    model = SavedModel(tmp_path / "model")
    assert model.ops[-1].result(0).dtype == paddle.float16
    assert "fused_bias_dropout_residual_layer_norm" not in model.kernels
