"""NumPy models of Paddle's fused kernels, written from the kernels' source.

Each takes a kernel's operands and attributes by their names in a Paddle program. Like the kernel,
it reads operands as flat memory and does not broadcast. It asserts what the kernel assumes.

It also rounds as the kernel does: whatever goes to memory between two steps has the data's dtype,
and a step computes in float32, or float64 for such data. Only the order of the sums differs.
"""

import math

import numpy as np

CONTRACTS = {}
_erf = np.vectorize(math.erf)
_FAST_NORM_WIDTHS = 768, 1024, 1280, 1536, 1792, 2048, 3072, 4096
_MOST_BLOCKS = 65_535


def contract(model):
    CONTRACTS[model.__name__] = np.errstate(all="ignore")(model)
    return model


def read(operand, like, *shape):
    """`operand.data<T>()`, taken to have this shape. An absent one adds nothing."""
    if operand is None:
        return like.dtype.type(0)
    assert operand.dtype == like.dtype, f"read {operand.dtype} as {like.dtype}"
    return operand.reshape(shape or operand.shape)


def norm_type(x):
    """`LayerNormParamType<T>`."""
    return np.empty(0, np.float64 if x.dtype == np.float64 else np.float32)


def widened(x):
    return x.astype(norm_type(x).dtype)


def product(x, weight):
    return (widened(x) @ widened(weight)).astype(x.dtype)


def scaled(standard, scale, bias, like):
    width = standard.shape[-1]
    standard = standard if scale is None else standard * read(scale, like, width)
    return standard + read(bias, like, width)


def layer_norm(rows, scale, bias, epsilon):
    """The safe kind, whose statistics are wide and whose variance stops at 0."""
    wide = widened(rows)
    mean = wide.mean(-1, keepdims=True)
    variance = np.maximum((wide * wide).mean(-1, keepdims=True) - mean * mean, 0)
    standard = (wide - mean) / np.sqrt(variance + epsilon)
    return scaled(standard, scale, bias, wide).astype(rows.dtype)


def residual_norm(total, scale, bias, epsilon):
    """`LaunchLayernormResidualDropoutBias`."""
    is_racy = total.shape[-1] == 2048 and scale is not None and bias is not None
    assert not is_racy, "two rows overwrite each other's sums"
    return layer_norm(total, scale, bias, epsilon)


def loose_norm(rows, mean, mean_square, scale, bias, epsilon):
    """The variance is found in the data's dtype, and may come out negative."""
    variance = mean_square - mean * mean + rows.dtype.type(epsilon)
    return scaled((rows - mean) * (1 / np.sqrt(variance)), scale, bias, rows)


def narrow_norm(rows, *parameters):
    """A `loose_norm` in which even the sums have the data's dtype."""
    shares = rows * rows.dtype.type(1 / rows.shape[-1])
    return loose_norm(rows, tree_sum(shares), tree_sum(shares * rows), *parameters)


def tree_sum(terms):
    """Over the last axis, rounding after each addition."""
    while terms.shape[-1] > 1:
        terms = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, terms.shape[-1] % 2)])
        terms = terms[..., ::2] + terms[..., 1::2]
    return terms


def gelu(x):
    wide = widened(x)
    return (wide * 0.5 * (1 + _erf(wide / math.sqrt(2)))).astype(x.dtype)


def attention(qkv, scale, mask, least_maximum=-np.inf):
    """From [B, S, 3, N, H] to [B, S, N·H]."""
    query, key, value = (qkv[:, :, index].swapaxes(1, 2) for index in range(3))
    scores = widened(product(query * qkv.dtype.type(scale), key.swapaxes(2, 3)) + mask)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), least_maximum))
    weights = (weights / weights.sum(-1, keepdims=True)).astype(qkv.dtype)
    return product(weights, value).swapaxes(1, 2).reshape(*qkv.shape[:2], -1)


def assert_no_dropout(attributes):
    assert attributes["is_test"]
    assert attributes.get("ring_id", -1) == -1
    assert not any(value for name, value in attributes.items() if name.endswith(("_rate", "_prob")))


@contract
def fc(input, w, bias, in_num_col_dims, activation_type, padding_weights):
    assert in_num_col_dims >= 1 and not padding_weights
    assert bias is not None or activation_type != "relu"
    out = product(read(input, input, -1, w.shape[0]), read(w, input)) + read(
        bias, input, w.shape[1]
    )
    out = np.maximum(out, 0) if activation_type == "relu" else out
    return {"out": out.reshape(*input.shape[:in_num_col_dims], -1)}


@contract
def self_dp_attention(x, alpha, head_number):
    batch, length, _, _, head_width = x.shape
    qkv = read(x, x, batch, length, 3, head_number, head_width)
    return {"out": attention(qkv, alpha, 0).reshape(batch, length, head_number, head_width)}


@contract
def multihead_matmul(input, w, bias, bias_qk, alpha, head_number, **ignored):
    batch, length, width = input.shape
    assert batch <= _MOST_BLOCKS, "the launch fails unseen"
    qkv = product(input, read(w, input, width, -1)) + read(bias, input, 3 * w.shape[2])
    if bias_qk is None:
        assert input.dtype != np.float16, "the kernel clears twice its buffer"
        mask = 0
    elif bias_qk.size == length * length:
        mask = read(bias_qk, input, 1, 1, length, length)
    elif bias_qk.size == batch * length:
        mask = read(bias_qk, input, batch, 1, 1, length)
    else:
        mask = read(bias_qk, input, batch, head_number, length, length)
    qkv = qkv.reshape(batch, length, 3, head_number, -1)
    return {"out": attention(qkv, alpha, mask, least_maximum=-1e20)}  # which idle threads offer


@contract
def fused_conv2d_add_act(
    input, filter, bias, residual_data, strides, paddings, dilations, groups, data_format, **rest
):
    assert rest["activation"] in ("identity", "relu") and not rest["split_channels"]
    assert rest["padding_algorithm"] == "EXPLICIT", "not modelled"
    assert residual_data is None or rest["activation"] == "relu", "the workspace may be too small"
    x, weight = widened(input), widened(read(filter, input))
    if data_format == "NCHW":
        x, weight = x.transpose(0, 2, 3, 1), weight.transpose(0, 2, 3, 1)
    sides = np.reshape(paddings if len(paddings) == 4 else np.repeat(paddings, 2), (2, 2))
    x = np.pad(x, [(0, 0), *sides, (0, 0)])
    spans = [(size - 1) * step + 1 for size, step in zip(weight.shape[1:3], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    pairs = zip(np.split(windows, groups, 3), np.split(weight, groups), strict=True)
    parts = [np.einsum("nhwcij,oijc->nhwo", *pair, optimize=True) for pair in pairs]
    out = np.concatenate(parts, -1) + read(bias, input, len(filter))
    out = out.transpose(0, 3, 1, 2) if data_format == "NCHW" else out
    out = (out + read(residual_data, input, *out.shape)).astype(input.dtype)
    return {"output": np.maximum(out, 0) if rest["activation"] == "relu" else out}


@contract
def fused_bn_add_activation_(x, z, scale, bias, mean, variance, momentum, epsilon, act_type):
    """The batch's variance is the biased one here; cuDNN's running variance is unbiased."""
    assert x.dtype == np.float16 and x.shape[-1] % 4 == 0 and act_type == "relu"
    rows, like = widened(read(x, x, -1, x.shape[-1])), norm_type(x)
    out = (rows - rows.mean(0)) / np.sqrt(rows.var(0) + epsilon) * read(scale, like)
    out = np.maximum(out + read(bias, like) + read(z, x, *rows.shape), 0).astype(x.dtype)
    mean[:] = read(mean, like) * momentum + rows.mean(0) * (1 - momentum)
    variance[:] = read(variance, like) * momentum + rows.var(0) * (1 - momentum)
    return {"out": out.reshape(x.shape), "mean_out": mean, "variance_out": variance}


@contract
def fusion_transpose_flatten_concat(x, trans_axis, flatten_axis, concat_axis):
    assert min(trans_axis) >= 0, "the kernel indexes strides by these"
    permuted = [read(each, x[0]).transpose(trans_axis) for each in x]
    matrices = [each.reshape(math.prod(each.shape[:flatten_axis]), -1) for each in permuted]
    return {"out": np.concatenate(matrices, concat_axis)}


@contract
def skip_layernorm(x, y, scale, bias, epsilon, begin_norm_axis):
    assert scale is not None and bias is not None
    rows = read(x, x, -1, x.shape[2]) + read(y, x, x.size // x.shape[2], x.shape[2])
    return {"out": narrow_norm(rows, scale, bias, epsilon).reshape(x.shape)}


@contract
def fused_fc_elementwise_layernorm(x, w, y, bias0, scale, bias1, activation_type, **rest):
    assert 0 <= rest["epsilon"] <= 1.0001e-3 and rest["begin_norm_axis"] > 0
    rows = product(read(x, x, -1, w.shape[0]), read(w, x)) + read(bias0, x, w.shape[1])
    rows = (np.maximum(rows, 0) if activation_type == "relu" else rows) + read(y, x, *rows.shape)
    means = ((widened(rows) ** power).mean(-1, keepdims=True).astype(x.dtype) for power in (1, 2))
    return {"out": loose_norm(rows, *means, scale, bias1, rest["epsilon"]).reshape(y.shape)}


@contract
def fused_bias_dropout_residual_layer_norm(x, residual, bias, ln_scale, ln_bias, **rest):
    assert_no_dropout(rest)
    total = read(x, x) + read(bias, x, x.shape[-1]) + read(residual, x, *x.shape)
    y = residual_norm(total, ln_scale, ln_bias, rest["ln_epsilon"])
    return {"y": y, "bias_dropout_residual_out": total}


@contract
def fused_embedding_eltwise_layernorm(ids, embs, bias, scale, epsilon):
    assert scale is not None and bias is not None and 0 <= epsilon <= 1.0001e-3
    assert len(ids[0]) <= _MOST_BLOCKS, "the launch fails unseen"
    total = 0
    for some, table in zip(ids, embs, strict=True):
        assert some.dtype == np.int64 and some.min() >= 0, "the kernel checks no bounds"
        total += read(table, embs[0], -1, embs[0].shape[1])[some.reshape(ids[0].shape[:2])]
    return {"out": narrow_norm(total, scale, bias, epsilon)}


@contract
def fused_attention(x, qkv_weight, qkv_bias, src_mask, out_linear_weight, out_linear_bias, **rest):
    assert_no_dropout(rest)
    assert rest["cache_kv"] is None and rest["add_residual"] and not rest["transpose_qkv_wb"]
    (batch, length, width), (_, heads, head_width, _) = x.shape, qkv_weight.shape
    assert heads * head_width == width
    rows = residual = read(x, x)
    if rest["pre_layer_norm"]:
        rows = layer_norm(rows, rest["ln_scale"], rest["ln_bias"], rest["epsilon"])
    qkv = product(rows, read(qkv_weight, x, -1, width).T) + read(qkv_bias, x, 3 * width)
    qkv = qkv.reshape(batch, length, 3, heads, head_width)
    out = product(attention(qkv, head_width**-0.5, read(src_mask, x)), read(out_linear_weight, x))
    out = out + read(out_linear_bias, x, width) + residual
    if not rest["pre_layer_norm"]:
        norm = rest["ln_scale_2"], rest["ln_bias_2"], rest["ln_epsilon"]
        out = residual_norm(out, *norm)
    return {"out": out}


@contract
def fused_feedforward(x, linear1_weight, linear1_bias, linear2_weight, linear2_bias, **rest):
    assert_no_dropout(rest)
    assert x.ndim == 3 and rest["add_residual"]
    rows = residual = read(x, x)

    def norm(name):
        return (rest[f"{name}_{part}"] for part in ("scale", "bias", "epsilon"))

    rows = layer_norm(rows, *norm("ln1")) if rest["pre_layer_norm"] else rows
    hidden = product(rows, read(linear1_weight, x)) + read(linear1_bias, x)
    hidden = {"relu": np.maximum(hidden, 0), "gelu": gelu(hidden)}[rest["act_method"]]
    out = (
        product(hidden, read(linear2_weight, x, -1, x.shape[2])) + read(linear2_bias, x) + residual
    )
    return {"out": out if rest["pre_layer_norm"] else residual_norm(out, *norm("ln2"))}


def stack(x, layer_count, heads, linear, norms, mask, attributes):
    """The loop that both multi-transformer kernels run. `linear(i, name, rows)` is layer i's."""
    assert_no_dropout(attributes)
    assert attributes["trans_qkvw"] and attributes["time_step"] is None
    rows = read(x, x)

    def attend(i, rows):
        qkv = linear(i, "qkv", rows).reshape(*x.shape[:2], 3, heads, -1)
        return linear(i, "out_linear", attention(qkv, qkv.shape[-1] ** -0.5, mask))

    def feed_forward(i, rows):
        return linear(i, "ffn2", gelu(linear(i, "ffn1", rows)))

    for i in range(layer_count):
        for block, (scales, biases) in zip((attend, feed_forward), norms, strict=True):
            norm = scales[i], biases[i], attributes["epsilon"]
            if attributes["pre_layer_norm"]:
                rows = rows + block(i, residual_norm(rows, *norm))
            else:
                rows = residual_norm(rows + block(i, rows), *norm)
    return {"out": rows}


@contract
def fused_multi_transformer_(x, qkv_weights, seq_lengths, **rest):
    batch, length, width = x.shape
    assert x.dtype.itemsize == 2 and seq_lengths.dtype == np.int32
    assert seq_lengths.tolist() == [length] * batch
    assert rest["cache_kvs"] is None and rest["rotary_emb_dims"] == 0
    assert (rest["act_method"], rest["norm_type"]) == ("gelu", "layernorm")
    assert rest["residual_alpha"] == 1 and rest["gqa_group_size"] <= 0

    def linear(i, name, rows):
        if name == "qkv":
            weight = read(qkv_weights[i], x, -1, width).T
        else:
            weight = read(rest[f"{name}_weights"][i], x, rows.shape[-1], -1)
        return product(rows, weight) + read(rest[f"{name}_biases"][i], x, -1)

    norms = (rest["ln_scales"], rest["ln_biases"]), (rest["ffn_ln_scales"], rest["ffn_ln_biases"])
    causal = np.triu(np.full((length, length), -np.inf, x.dtype), 1)  # whatever `src_mask` holds
    return stack(x, len(qkv_weights), qkv_weights[0].shape[1], linear, norms, causal, rest)


@contract
def fused_multi_transformer_int8(x, src_mask, quant_max_bound, quant_min_bound, **rest):
    batch, length, width = x.shape
    assert not rest["pre_layer_norm"] or width in _FAST_NORM_WIDTHS, "it reads integers as floats"
    assert rest["cache_kv"] is None and rest["quant_round_type"] == 0, "not modelled"

    def linear(i, name, rows):
        weight = rest[f"{name}_weight" if name.startswith("ffn") else f"{name}_w"][i]
        assert weight.dtype == np.int8
        steps = np.rint(quant_max_bound * rest[f"{name}_in_scale"][i] * rows)
        steps = np.clip(steps, quant_min_bound, quant_max_bound)
        sums = steps.astype(np.float64) @ weight.reshape(-1, rows.shape[-1]).T  # exact, as in int32
        out_scale = read(rest[f"{name}_out_scale"][i], np.empty(0, np.float32), -1)
        return (sums.astype(np.float32) * out_scale).astype(x.dtype) + read(
            rest[f"{name}_bias"][i], x, -1
        )

    norms = (rest["ln_scale"], rest["ln_bias"]), (rest["ffn_ln_scale"], rest["ffn_ln_bias"])
    mask = read(src_mask, x, batch, 1, length, length)
    return stack(x, len(rest["qkv_w"]), rest["qkv_w"][0].shape[1], linear, norms, mask, rest)
