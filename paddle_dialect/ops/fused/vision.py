"""Fused ops of convolutional networks."""

from typing import Literal

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.arguments import Arguments, leaves
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.composing import expanded
from paddlefx.paddle_dialect.ops.fused.declaration import F16, F32, F64, FusedKernel, fused
from paddlefx.paddle_dialect.ops.fused.parts import (
    Tensors,
    is_multiple,
    norm_parameter,
    require_layout,
)
from paddlefx.paddle_dialect.sizes.expressions import product
from paddlefx.paddle_dialect.support.errors import require


def _residual_fits(node: Node) -> bool:
    (alone,) = node.apply(node.arguments | {"residual_data": None})
    return alone.shape == node.result.shape


def _with_full_residual(node: Node) -> Arguments:
    residual = node["residual_data"]
    return node.arguments | {"residual_data": residual and expanded(residual, node.result.shape)}


@fused(
    "--conv-elementwise-add-act-fuse",
    FusedKernel(
        "fused_conv2d_add_act",
        gpu=(F16, F32, F64),
        needs={
            "relu or no activation": lambda n: n["activation"] in ("relu", "identity"),
            "a residual no larger than the convolution": _residual_fits,
            # Without relu, it sizes the workspace for one algorithm and then runs another.
            "relu after a residual": lambda n: (
                n["residual_data"] is None or n["activation"] == "relu"
            ),
        },
        fixed={
            "split_channels": (),
            "exhaustive_search": False,
            "workspace_size_MB": 32,  # required, but no limit from cuDNN 8 on
            "fuse_alpha": 0.0,
        },
        adapt=_with_full_residual,
        returns=("output",),
        scratch_lists=lambda n: {"outputs": 0},
    ),
)
def conv2d_fusion(
    input: Tensor,
    filter: Tensor,
    bias: Tensor,
    residual_data: Tensor | None = None,
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    padding_algorithm: Literal["EXPLICIT", "SAME", "VALID"] = "EXPLICIT",
    dilations: tuple[int, ...] = (1, 1),
    groups: int = 1,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    activation: Literal["identity", "relu", "relu6", "sigmoid", "tanh"] = "relu",
) -> Tensor:
    """`act(conv2d(input, filter) + bias + residual_data)`. Under NHWC the filter is OHWI."""
    require_layout("filter", filter, None, None, None, None)
    require_layout("bias", bias, filter.shape[0])
    window = strides, paddings, padding_algorithm, dilations
    if residual_data is not None and activation == "identity":  # the kernel can do the rest
        out = conv2d_fusion(input, filter, bias, None, *window, groups, data_format, activation)
        return out + residual_data
    if data_format == "NHWC":
        filter = ops.transpose(filter, (0, 3, 1, 2))
    else:
        bias = ops.reshape(bias, (*bias.shape, 1, 1))
    out = ops.conv2d(input, filter, *window, groups, data_format) + bias
    if residual_data is not None:
        out = out + residual_data
    activations = {"relu": ops.relu, "relu6": ops.relu6, "sigmoid": ops.sigmoid, "tanh": ops.tanh}
    return out if activation == "identity" else activations[activation](out)


def _with_own_statistics(node: Node) -> Arguments:
    """The kernel updates the running statistics in place, so it gets copies."""
    vectors = {n: norm_parameter(node[n], node["x"]) for n in ("scale", "bias")}
    copies = {name: ops.assign(node[name]) for name in ("mean", "variance")}
    return node.arguments | vectors | copies | {"z": expanded(node["z"], node["x"].shape)}


@fused(
    "--bn-add-act-fuse",
    FusedKernel(
        "fused_bn_add_activation_",
        gpu=(F16,),
        needs={
            "rank 4": lambda n: n["x"].ndim == 4,
            "channels a multiple of 4": lambda n: is_multiple(n["x"].shape[-1], 4),
            "`z` no larger than `x`": lambda n: n["x"].shape == n.result.shape,
            "float32 statistics": lambda n: n["mean"].dtype is n["variance"].dtype is F32,
        },
        adapt=_with_own_statistics,
        returns=("out", "mean_out", "variance_out"),
    ),
)
def fused_bn_add_activation(
    x: Tensor,
    z: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    act_type: Literal["relu"] = "relu",
) -> tuple[Tensor, Tensor, Tensor]:
    """`relu(batch_norm(x) + z)` in training, channels last, and the new running statistics."""
    results = ops.batch_norm(x, mean, variance, scale, bias, False, momentum, epsilon, "NHWC")
    out, new_mean, new_variance = leaves(results)
    return ops.relu(out + z), new_mean, new_variance


@fused(
    "--transpose-flatten-concat-fuse",
    FusedKernel(
        "fusion_transpose_flatten_concat",
        gpu=(F32, F64),
        needs={"rank 8 or less": lambda n: len(n["trans_axis"]) <= 8},
        adapt=lambda n: (
            n.arguments | {"trans_axis": tuple(a % len(n["trans_axis"]) for a in n["trans_axis"])}
        ),
    ),
)
def fusion_transpose_flatten_concat(
    x: Tensors, trans_axis: tuple[int, ...], flatten_axis: int = 1, concat_axis: Literal[0, 1] = 1
) -> Tensor:
    """Permute each input, fold it into a matrix at `flatten_axis`, and join the matrices."""
    require(0 < flatten_axis < len(trans_axis), "'flatten_axis' must lie between two dimensions")
    matrices = []
    for tensor in x:
        permuted = ops.transpose(tensor, trans_axis)
        rows, columns = permuted.shape[:flatten_axis], permuted.shape[flatten_axis:]
        matrices.append(ops.reshape(permuted, (product(rows), product(columns))))
    return ops.concat(tuple(matrices), concat_axis)
