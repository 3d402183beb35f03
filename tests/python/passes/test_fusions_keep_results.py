"""Each fusion fires on random shapes, attributes and spellings, and changes no result."""

import os

import numpy as np
import pytest

from fuzz.random_graphs import Sample, assert_keeps_results, labels
from paddlefx.paddle_dialect import DType, ops
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS
from paddlefx.paddle_dialect.sizes.environment import hint_of

SEEDS = range(int(os.environ.get("PADDLEFX_TEST_SEEDS", "4")))
PROGRAMS = {}


def program(build):
    """Register a builder, which is named after the op that it must turn into."""
    PROGRAMS[build.__name__] = build
    return build


def rows(s, width=None):
    return s.input(s.free(), *[s.size() for _ in range(s.size(0, 1))], width or s.size(2))


@program
def fc(s):
    out = s.linear(rows(s), s.size(), needs_bias=True)
    return ops.relu(out) if s.coin() else out


@program
def fusion_repeated_fc_relu(s):
    x = rows(s)
    for _ in range(s.size(2)):
        x = ops.relu(s.linear(x, s.size()))
    return x


@program
def fusion_squared_mat_sub(s):
    def square(x):
        return s.pick(ops.square, lambda x: x * x, lambda x: ops.pow(x, 2))(x)

    x = s.input(s.free(), s.size())
    y = s.input(x.shape[1], s.size())
    difference = square(x @ y) - square(x) @ square(y)
    return s.times(difference, s.pick(0.5, -2.0)) if s.coin() else difference


def convolution(s, kinds):
    """A convolution of random form, and the shape in which a vector lies along its channels."""
    kind, layout, groups = s.pick(*kinds), s.pick("NCHW", "NHWC"), s.size(1, 2)
    depth, each = s.size(1, 2), s.size(1, 3)
    sizes = {"N": s.free(), "C": groups * depth, "H": s.size(5, 7), "W": s.size(5, 7)}
    x = s.input(*(sizes[letter] for letter in layout))
    front = (groups * depth, each) if "transpose" in kind.name else (groups * each, depth)
    out = kind(
        x,
        s.weight(*front, s.size(2, 3), s.size(1, 3)),
        strides=(s.size(1, 2), 1),
        paddings=(s.size(0, 1), 0),
        dilations=(1, s.size(1, 2)),
        groups=groups,
        data_format=layout,
    )
    return out, layout, (groups * each, 1, 1) if layout == "NCHW" else (groups * each,)


@program
def conv2d_fusion(s):
    out, _, along = convolution(s, [ops.conv2d])
    out = s.add(out, s.weight(*along)) if s.coin() else out
    out = s.add(out, s.input(*out.shape)) if s.coin() else out
    return ops.relu(out) if s.coin() or out.producer.op is ops.conv2d else out


@program
def fused_bn_add_activation(s):
    x = s.input(s.free(), s.size(2), s.size(), s.size())
    vectors = [s.weight(x.shape[3], low=0.5) for _ in range(4)]
    out, mean, variance = ops.batch_norm(x, *vectors, False, s.pick(0.9, 0.3), 0.01, "NHWC")
    return ops.exp(mean), ops.relu(s.add(out, s.input(*x.shape))), variance


@program
def fusion_transpose_flatten_concat(s):
    perm, batch = (0, *s.random.permutation(3) + 1), s.free()
    maps = [s.input(batch, s.size(), s.size(), s.size()) for _ in range(s.size(1, 3))]
    fold = s.pick(lambda x: ops.flatten(x, 1), lambda x: ops.reshape(x, (0, -1)))
    return ops.concat([fold(ops.transpose(x, perm)) for x in maps], s.pick(1, -1))


@program
def skip_layernorm(s):
    x = rows(s)
    return s.norm(s.add(x, s.input(*x.shape)), s.pick(1e-5, 1e-3))


@program
def fused_fc_elementwise_layernorm(s):
    out = s.linear(rows(s), s.size(2))
    return s.norm(s.add(ops.relu(out) if s.coin() else out, s.input(*out.shape)))


@program
def fused_bias_dropout_residual_layer_norm(s):
    x = rows(s)
    total = s.add(s.add(x, s.weight(x.shape[-1])) if s.coin() else x, s.input(*x.shape))
    return ops.tanh(total), s.norm(total), total


@program
def fused_embedding_eltwise_layernorm(s):
    def lookup(*shape):
        ids = s.given(s.random.integers(0, 4, [hint_of(size) for size in shape]), shape)
        return ops.embedding(ids, s.weight(4, width), s.pick(-1, 0, 3))

    batch, length, width = s.free(), s.free(), s.size(2)
    total = lookup(batch, length)
    for _ in range(s.size(1, 3)):
        total = s.add(total, lookup(*s.pick((length,), (1, length), (batch, length))))
    return s.norm(total)


def attend(s, query, key, value, mask=None):
    """From three [B, N, S, H] to [B, S, N, H], with the scale in any place or in none."""
    place, alpha = s.size(0, 3), s.pick(0.25, query.shape[3] ** -0.5)
    query, key = (s.times(x, alpha) if place == i else x for i, x in enumerate((query, key)))
    if s.coin():
        scores = ops.matmul(query, key, False, True)
    else:
        scores = query @ ops.transpose(key, (0, 1, 3, 2))
    scores = s.times(scores, alpha) if place == 2 else scores
    weights = ops.softmax(scores if mask is None else s.add(scores, mask), s.pick(-1, 3))
    return ops.transpose(ops.dropout(weights, is_test=True) @ value, (0, 2, 1, 3))


def thirds(s, packed):
    if s.coin():
        return ops.unbind(packed)
    return [ops.slice(packed, (0,), (i,), (i + 1,), (1,), (0,)) for i in (0, 1, s.pick(2, -1))]


def project(s, x, heads, width, linear):
    """Q, K and V, each [B, N, S, H], by separate projections or by a packed one."""

    def by_head(x, width=width):
        return ops.transpose(ops.reshape(x, (0, 0, heads, width)), (0, 2, 1, 3))

    form = s.pick("separate", "in thirds", "by role", "by head")
    if form == "separate":
        return [by_head(linear(x, heads * width)) for _ in range(3)]
    packed = linear(x, 3 * heads * width)
    if form == "in thirds":
        return [by_head(part) for part in ops.split_with_num(packed, 3, -1)][:: s.pick(1, -1)]
    if form == "by head":
        return ops.split(by_head(packed, 3 * width), (width, -1, width), 3)
    return thirds(s, ops.transpose(ops.reshape(packed, (0, 0, 3, heads, width)), (2, 0, 3, 1, 4)))


def self_attention(s, x, heads, mask, linear=None):
    parts = project(s, x, heads, x.shape[2] // heads, linear or s.linear)
    context = attend(s, *parts, mask)
    return ops.flatten(context, 2) if s.coin() else ops.reshape(context, x.shape)


def tokens(s):
    heads = s.size(1, 3)
    return s.input(s.free(), s.free(), heads * s.size(2, 3)), heads


def any_mask(s, x, heads):
    batch, length, _ = x.shape
    shapes = (length, length), (batch, 1, 1, length), (batch, heads, length, length)
    return s.input(*s.pick(*shapes)) if s.size() > 1 else None


def block(s, x, branch, norm_is_first):
    return s.add(branch(s.norm(x)), x) if norm_is_first else s.norm(s.add(branch(x), x))


@program
def self_dp_attention(s):
    packed = s.input(s.free(), s.free(), 3, s.size(), s.size())
    return attend(s, *thirds(s, ops.transpose(packed, (2, 0, 3, 1, 4))))


@program
def multihead_matmul(s):
    x, heads = tokens(s)
    return self_attention(s, x, heads, any_mask(s, x, heads))


@program
def fused_attention(s):
    x, heads = tokens(s)
    mask = any_mask(s, x, heads)
    return block(s, x, lambda x: s.linear(self_attention(s, x, heads, mask), x.shape[2]), s.coin())


@program
def fused_feedforward(s):
    def branch(x):
        return s.linear(s.pick(ops.relu, ops.gelu)(s.linear(x, s.size())), x.shape[-1])

    return block(s, rows(s), branch, s.coin())


def stack(s, x, heads, mask, linear, activation):
    def attention(x):
        return linear(self_attention(s, x, heads, mask, linear), x.shape[2])

    def feed_forward(x):
        return linear(activation(linear(x, 5)), x.shape[2])

    norm_is_first = s.coin()
    for _ in range(s.size(1, 2)):
        x = block(s, block(s, x, attention, norm_is_first), feed_forward, norm_is_first)
    return x


@program
def fused_multi_transformer(s):
    x, heads = tokens(s)
    ones = ops.full((x.shape[1], x.shape[1]), 1.0, x.dtype)
    keep = ops.cast(ops.tril(ones), DType.BOOL)
    masks = (
        ops.triu(ops.scale(ones, -np.inf), 1),
        ops.scale(ops.scale(ops.cast(keep, x.dtype), 1, -1), 1e9),
        ops.unsqueeze(ops.triu(ones, 1) * -1e30, (0, 1)),
        ops.where(keep, ops.full_like(ones, 0), ops.full_like(ones, -np.inf)),
    )
    return stack(s, x, heads, s.pick(*masks), s.linear, s.pick(ops.relu, ops.gelu))


@program
def fused_multi_transformer_int8(s):
    def linear(x, width):
        limit = s.weight(1, low=0.5) * 3
        x = ops.dequantize_linear(ops.quantize_linear(x, limit, None, -1), limit, None, -1)
        steps = s.stored(s.random.integers(-127, 128, (x.shape[2], width)).astype(held_as))
        count, axis = s.pick((1, -1), (width, 1))
        weight = ops.dequantize_linear(steps, s.weight(count, low=0.5), None, axis)
        return s.add(x @ weight, s.weight(width))

    s.dtype, held_as = DType.FLOAT32, s.pick(np.int8, np.float32)
    x, heads = tokens(s)
    return stack(s, x, heads, any_mask(s, x, heads), linear, ops.gelu)


def sequences(s, width, count=3):
    offsets = np.cumsum([0, *s.random.integers(1, 4, count)])
    return s.given(s.random.random((offsets[-1], width), s.dtype.numpy)), s.given(offsets)


@program
def fusion_gru(s):
    (x, offsets), width = sequences(s, s.size()), s.size()
    first, bias = s.pick(None, s.input(3, width)), s.pick(None, s.weight(1, 3 * width))
    options = s.pick("tanh", "relu"), "sigmoid", s.coin(), s.coin()
    weight = s.weight(width, 3 * width)
    return ops.gru(s.linear(x, 3 * width), offsets, first, weight, bias, *options)


@program
def fusion_seqconv_eltadd_relu(s):
    s.dtype = DType.FLOAT32
    (x, offsets), length, width = sequences(s, s.size()), s.size(), s.size()
    out = ops.sequence_conv(x, offsets, s.weight(length * x.shape[1], width), length, s.size(-3, 1))
    return ops.relu(s.add(out, s.weight(*s.pick((width,), (1, width)))))


@program
def fusion_seqexpand_concat_fc(s):
    x, offsets = sequences(s, s.size())
    spread = [ops.sequence_expand(s.input(3, s.size()), x, offsets) for _ in range(s.size(1, 2))]
    out = s.linear(ops.concat([x, *spread], 1), s.size())
    return s.pick(ops.relu, ops.tanh, ops.sigmoid, ops.exp)(out)


def pooled(s):
    kind = s.pick("SUM", "AVERAGE", "SQRT")
    return [ops.sequence_pool(*sequences(s, s.size(2)), kind) for _ in range(s.size(1, 3))]


@program
def fusion_seqpool_concat(s):
    return ops.concat(pooled(s), s.pick(1, -1))


@program
def fusion_seqpool_cvm_concat(s):
    clicks = s.input(3, 2)
    return ops.concat([ops.cvm(x, clicks) for x in pooled(s)], 1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", FUSIONS, ids=lambda op: op.name)
def test_fusion(op, seed):
    sample = Sample(PROGRAMS[op.name], seed)
    tolerance = 1e-9 if sample.dtype is DType.FLOAT64 else 1e-4
    statistics = assert_keeps_results(sample, [FUSIONS[op].flag, "const-fold"], tolerance)
    assert statistics.fused == {op.name: 1}, statistics.refusals
    assert not {"matmul", "layer_norm", "softmax", "conv2d"} & set(labels(sample.graph))


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_conv_bn(seed):
    def build(s):
        kinds = ops.conv2d, ops.depthwise_conv2d, ops.conv2d_transpose
        out, layout, along = convolution(s, kinds)
        out = s.add(out, s.weight(*along)) if s.coin() else out
        vectors = [s.weight(along[0], low=0.5) for _ in range(s.size(2, 4))]
        out = ops.batch_norm(out, *vectors, epsilon=0.05, data_format=layout)
        steps = (
            lambda x: x * s.weight(*s.pick(along, (1,))),
            lambda x: s.add(x, s.weight(*s.pick(along, ()))),
            lambda x: x - s.weight(*along),
            lambda x: ops.scale(x, 1.5, 0.25, s.coin()),
        )
        for _ in range(s.size(0, 3)):
            out = s.pick(*steps)(out)
        return out

    sample = Sample(build, seed)
    assert_keeps_results(sample, ["conv-bn-fuse", "const-fold"])
    conv, add = (label for label in labels(sample.graph) if label not in ("parameter", "dropout"))
    assert "conv2d" in conv and add == "add"


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_parallel_branches(seed):
    def build(s):
        layout, groups, depth, stride = (
            s.pick("NCHW", "NHWC"),
            s.size(1, 2),
            s.size(1, 2),
            s.size(1, 2),
        )
        sizes = {"N": s.free(), "C": groups * depth, "H": s.free(), "W": s.size()}
        x = s.input(*(sizes[letter] for letter in layout))

        def normed(x):
            vectors = [s.weight(groups * depth, low=0.5) for _ in range(4)]
            return ops.batch_norm(x, *vectors, data_format=layout)

        def branch(height, width):
            filter, paddings = (
                s.weight(groups * depth, depth, height, width),
                (height // 2, width // 2),
            )
            out = ops.conv2d(x, filter, (stride, 1), paddings, groups=groups, data_format=layout)
            return normed(out) if s.coin() else out

        total = ops.scale(normed(x)) if stride == 1 else branch(1, 1)
        for window in s.pick([(1, 1), (3, 3), (3, 3)], [(5, 3), (1, 3), (3, 1)]):
            total = total + branch(*window) if s.coin() else branch(*window) + total
        return total * s.weight(1) + s.weight(1)

    sample = Sample(build, seed)
    assert_keeps_results(sample, ["conv-bn-fuse", "const-fold"])
    assert [label for label in labels(sample.graph) if label != "parameter"] == ["conv2d", "add"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_any_order_of_passes(name):
    sample = Sample(PROGRAMS[name], seed=len(name))
    passes = [fusion.flag for fusion in FUSIONS.values()] + ["canonicalize", "cse", "const-fold"]
    tolerance = 1e-9 if sample.dtype is DType.FLOAT64 else 1e-4
    assert_keeps_results(
        sample, [str(each) for each in sample.random.permutation(passes)], tolerance
    )
