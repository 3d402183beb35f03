"""A small graph for each fused op, with random weights and inputs."""

import numpy as np
import paddle

from paddlefx.paddle_dialect import DType, Graph, ops
from paddlefx.paddle_dialect.ir.arguments import leaves
from paddlefx.paddle_dialect.ir.definition import OPS
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.weights import Stored
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS

CASES = {}
"""By "op" or "op/variant"."""


class Example:
    """A graph, and arrays for its inputs. Under `dynamic`, batch and length are unknown."""

    def __init__(self, build, dtype=DType.FLOAT32, dynamic=False, hinted=False):
        self.graph, self.arrays, self.dtype = Graph(), [], dtype
        self.random = np.random.default_rng(0)
        self._dynamic, self._hinted, self._sizes = dynamic, hinted, {}
        with self.graph.building():
            self.graph.set_outputs(list(leaves(build(self))))

    def given(self, array, free=()):
        if self._dynamic:
            for axis in free:
                hint = array.shape[axis] if self._hinted else None
                self._sizes.setdefault(array.shape[axis], self.graph.sizes.dimension(hint))
        shape = [self._sizes.get(n, n) if axis in free else n for axis, n in enumerate(array.shape)]
        self.arrays.append(array)
        return self.graph.add_input(shape, DType.of_numpy(array.dtype))

    def input(self, *shape, free=(0,)):
        return self.given(self.random.normal(size=shape).astype(self.dtype.numpy), free)

    def stored(self, array):
        like = Tensor(array.shape, DType.of_numpy(array.dtype))
        return self.graph.add_parameter("w", Stored(array), like)

    def weight(self, *shape, dtype=None):
        return self.stored(self.random.normal(0, 0.3, shape).astype((dtype or self.dtype).numpy))

    def offsets(self, *bounds):
        return self.given(np.array(bounds or (0, 3, 4, 9), np.int64))

    def rows(self, width, count=9):
        return self.given(self.random.random((count, width)).astype(self.dtype.numpy))

    def tensors(self, place=None):
        return [paddle.to_tensor(array, place=place or paddle.CPUPlace()) for array in self.arrays]


def case(name, **options):
    def register(build):
        CASES[name] = lambda e: build(e, **options)
        return build

    return register


def assert_close(got, expected, tolerance=1e-5):
    assert len(got) == len(expected)
    for result, wanted in zip(got, expected, strict=True):
        result, wanted = np.asarray(result), np.asarray(wanted)
        assert result.shape == wanted.shape
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale)


@case("fc", activation="relu")
@case("fc/plain", activation="")
def fc(e, activation):
    bias = e.weight(7) if activation else None
    return ops.fc(e.input(2, 5, 3, 4), e.weight(12, 7), bias, 2, activation)


@case("fusion_repeated_fc_relu")
def repeated(e):
    weights = e.weight(12, 20), e.weight(20, 9), e.weight(9, 7)
    biases = tuple(e.weight(w.shape[1]) for w in weights)
    return ops.fusion_repeated_fc_relu(e.input(5, 12), weights, biases)


@case("fusion_squared_mat_sub")
def squared(e):
    return ops.fusion_squared_mat_sub(e.input(5, 8), e.weight(8, 6), 0.5)


@case("self_dp_attention")
def self_attention(e):
    return ops.self_dp_attention(e.input(2, 6, 3, 4, 16), 0.25, 4)


@case("fusion_gru")
@case("fusion_gru/reverse", is_reverse=True, activation="relu")
def gru(e, **options):
    weights = e.weight(6, 12), e.weight(4, 12), e.weight(1, 12)
    return ops.fusion_gru(e.rows(6), e.offsets(), None, *weights, **options)


@case("fusion_seqconv_eltadd_relu", length=3, start=-1)
@case("fusion_seqconv_eltadd_relu/wide", length=5, start=-4)
def seqconv(e, length, start):
    weights = e.weight(6 * length, 5), e.weight(5)
    return ops.fusion_seqconv_eltadd_relu(e.rows(6), e.offsets(), *weights, length, start)


@case("fusion_seqexpand_concat_fc")
def seqexpand(e):
    x = e.rows(6), e.rows(4, 3)
    return ops.fusion_seqexpand_concat_fc(x, e.offsets(), e.weight(10, 5), e.weight(5), "relu")


@case("fusion_seqpool_concat", pooltype="SUM")
@case("fusion_seqpool_concat/sqrt", pooltype="SQRT")
def seqpool(e, pooltype):
    x, offsets = (e.rows(6), e.rows(6, 7)), (e.offsets(), e.offsets(0, 1, 5, 7))
    return ops.fusion_seqpool_concat(x, offsets, pooltype)


@case("fusion_seqpool_cvm_concat")
def seqpool_cvm(e):
    x, offsets = (e.rows(6), e.rows(6, 7)), (e.offsets(), e.offsets(0, 1, 5, 7))
    return ops.fusion_seqpool_cvm_concat(x, offsets, e.rows(2, 3), "AVERAGE")


@case("conv2d_fusion")
def conv(e):
    x, residual = e.input(2, 4, 7, 6), e.input(2, 8, 4, 3)
    return ops.conv2d_fusion(
        x, e.weight(8, 2, 3, 3), e.weight(8), residual, (2, 2), (1, 1), groups=2
    )


@case("conv2d_fusion/channels_last")
def conv_channels_last(e):
    operands = e.input(2, 7, 6, 4), e.weight(8, 3, 2, 4), e.weight(8), e.weight(1, 1, 8)
    return ops.conv2d_fusion(*operands, dilations=(2, 1), data_format="NHWC")


@case("conv2d_fusion/no_activation")
def conv_without_activation(e):
    operands = e.input(2, 4, 7, 6), e.weight(8, 4, 1, 1), e.weight(8), e.input(2, 8, 7, 6)
    return ops.conv2d_fusion(*operands, activation="identity")


@case("fused_bn_add_activation")
def bn_add(e):
    vectors = [e.weight(8, dtype=DType.FLOAT32) for _ in range(4)]
    return ops.fused_bn_add_activation(e.input(4, 5, 3, 8), e.weight(5, 1, 8), *vectors, 0.8)


@case("fusion_transpose_flatten_concat")
def heads(e):
    maps = e.input(2, 4, 6, 5), e.input(2, 8, 3, 1)
    return ops.fusion_transpose_flatten_concat(maps, (0, 2, -1, 1), 1, 1)


@case("skip_layernorm")
def skip(e):
    return ops.skip_layernorm(e.input(2, 5, 16), e.weight(5, 16), e.weight(16), e.weight(16))


@case("skip_layernorm/bare")
def bare_skip(e):
    return ops.skip_layernorm(e.input(2, 5, 16), e.input(2, 5, 16), epsilon=1e-3)


@case("fused_fc_elementwise_layernorm")
def fc_norm(e):
    operands = e.input(2, 5, 12), e.weight(12, 16), e.input(2, 1, 16)
    vectors = [e.weight(16) for _ in range(3)]
    return ops.fused_fc_elementwise_layernorm(*operands, *vectors, 2, "relu")


@case("fused_bias_dropout_residual_layer_norm")
def residual_norm(e):
    vectors = [e.weight(16) for _ in range(3)]
    return ops.fused_bias_dropout_residual_layer_norm(e.input(2, 5, 16), e.weight(5, 16), *vectors)


@case("fused_embedding_eltwise_layernorm")
def embeddings(e):
    words = e.given(e.random.integers(0, 30, (2, 5)), free=(0, 1))
    positions = e.given(np.arange(5, dtype=np.int32), free=(0,))
    tables = e.weight(30, 16), e.weight(8, 16)
    vectors = e.weight(16), e.weight(16)
    return ops.fused_embedding_eltwise_layernorm((words, positions), tables, *vectors)


def mask_of(e, shape):
    return shape and e.input(*shape, free=[axis for axis, n in enumerate(shape) if n != 1])


# The kernel misreads the first two masks if it is given them as they are.
@case("multihead_matmul", batch=2, mask=(2, 1, 5, 5))
@case("multihead_matmul/square", batch=5, mask=(5, 1, 1, 5))
@case("multihead_matmul/unmasked", batch=2, mask=None)
def multihead(e, batch, mask):
    operands = e.input(batch, 5, 32, free=(0, 1)), e.weight(32, 3, 32), e.weight(3, 32)
    return ops.multihead_matmul(*operands, mask_of(e, mask), 0.3, 4)


def attention_weights(e):
    norm = e.weight(32), e.weight(32)
    return *norm, e.weight(3, 4, 8, 32), e.weight(3, 4, 8), e.weight(32, 32), e.weight(32)


def feedforward_weights(e):
    return e.weight(32, 48), e.weight(48), e.weight(48, 32), e.weight(32)


@case("fused_attention", before=False, mask=(2, 1, 1, 5))
@case("fused_attention/norm_first", before=True, mask=(5, 5))
def attention(e, before, mask):
    x, weights = e.input(2, 5, 32, free=(0, 1)), attention_weights(e)
    return ops.fused_attention(x, *weights[:4], mask_of(e, mask), *weights[4:], before, 1e-3)


@case("fused_feedforward", before=False, activation="gelu")
@case("fused_feedforward/norm_first", before=True, activation="relu")
def feedforward(e, before, activation):
    weights = *feedforward_weights(e), e.weight(32), e.weight(32)
    return ops.fused_feedforward(e.input(2, 5, 32), *weights, before, 1e-3, activation)


@case("fused_multi_transformer", before=True)
@case("fused_multi_transformer/norm_last", before=False)
def decoder(e, before):
    layers = [
        (*attention_weights(e), e.weight(32), e.weight(32), *feedforward_weights(e))
        for _ in range(2)
    ]
    x = e.input(2, 5, 32, free=(0, 1))
    return ops.fused_multi_transformer(x, *zip(*layers, strict=True), before)


@case("fused_multi_transformer_int8", before=False, storage=np.float32)
@case("fused_multi_transformer_int8/norm_first", before=True, width=768, layers=1)
def int8_decoder(e, before, storage=np.int8, width=64, layers=2):
    def per_layer(make, *shape):
        return tuple(make(*shape) for _ in range(layers))

    def integers(*shape):
        return e.stored(e.random.integers(-128, 128, shape).astype(storage))

    def out_scale(*shape):
        return e.stored(e.random.uniform(2e-5, 5e-5, shape).astype(np.float32))

    def in_range(*shape):
        return e.stored(np.full(shape, e.random.uniform(1, 3), np.float32))

    outputs = (3, 4, width // 4), (width,), (128,), (width,)
    inputs = width, width, width, 128
    qkv, out, up, down = (
        (per_layer(integers, *shape, columns), per_layer(e.weight, *shape))
        for shape, columns in zip(outputs, inputs, strict=True)
    )
    norms = [per_layer(e.weight, width) for _ in range(4)]
    x, mask = e.input(2, 5, width, free=(0, 1)), mask_of(e, (5, 5))
    return ops.fused_multi_transformer_int8(
        *(x, *norms[:2], *qkv, mask, *out, *norms[2:], *up, *down),
        *(per_layer(out_scale, *shape) for shape in outputs),
        *(per_layer(in_range, count) for count in (3, 1, 1, 1)),
        before,
    )


def kernel_of(case):
    return FUSIONS[OPS[case.partition("/")[0]]].kernel


GPU_CASES = [case for case in CASES if kernel_of(case).gpu]
