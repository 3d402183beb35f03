"""Fusions into the GPU kernels of convolutional networks."""

from paddlefx.paddle_dialect import Node, Tensor, ops
from paddlefx.paddle_dialect.ops.checks import Ints, alike
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.passes.base import fusion
from paddlefx.paddle_dialect.passes.idioms.arithmetic import lies_along
from paddlefx.paddle_dialect.passes.idioms.views import reshaping
from paddlefx.paddle_dialect.patterns import each, op, optional, require, rule, v
from paddlefx.paddle_dialect.sizes.expressions import product

_CONV = op.conv2d(...).node("conv")
_SUM = optional((_CONV + v.bias) + v.residual) | _CONV + v.residual


@rule(op.relu(_SUM | _CONV).named("relu") | _SUM)
def conv2d_fusion(
    conv: Node,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: Tensor | None = None,
) -> Tensor:
    window = conv.arguments
    input, filter = window.pop("input"), window.pop("filter")
    axis = conv["data_format"].index("C")
    if bias is not None:
        fits = lies_along(bias, conv.result.shape, axis)
        require(fits, "the bias is not one value for each channel")
    require(not residual or alike(residual, conv.result), "the residual broadcasts")
    return ops.conv2d_fusion(
        input,
        filter if axis == 1 else ops.transpose(filter, (0, 2, 3, 1)),
        reshaped(bias, filter.shape[:1]) if bias else ops.full(filter.shape[:1], 0.0, filter.dtype),
        residual,
        activation="relu" if relu else "identity",
        **window,
    )


@rule(op.relu(op.batch_norm(..., data_format="NHWC").node("norm") + v.z).named("out"))
def fused_bn_add_activation(norm: Node, z: Tensor, out: Tensor) -> dict[Tensor, Tensor]:
    require(len(norm.results) == 3, "the norm is not training")
    require(norm["scale"] and norm["bias"], "the norm has no scale or no bias")
    require(alike(z, norm.result), "the addend broadcasts")
    kept = {
        name: norm[name] for name in ("scale", "bias", "mean", "variance", "momentum", "epsilon")
    }
    results = ops.fused_bn_add_activation(norm["x"], z, **kept)
    return dict(zip((out, *norm.results[1:]), results, strict=True))


_MATRIX = reshaping(op.transpose(v.x, v.perms).named("permuted")).named("matrices")


@rule(op.concat(each(_MATRIX), v.axis))
def fusion_transpose_flatten_concat(
    x: tuple[Tensor, ...],
    perms: tuple[Ints, ...],
    permuted: tuple[Tensor, ...],
    matrices: tuple[Tensor, ...],
    axis: int,
) -> Tensor:
    require(len(set(perms)) == 1, "the inputs are permuted differently")
    require(x[0].dtype.is_float, "the inputs are not floats")

    def folds_at(cut: int) -> bool:
        folded = [(product(each.shape[:cut]), product(each.shape[cut:])) for each in permuted]
        return folded == [matrix.shape for matrix in matrices]

    cuts = [cut for cut in range(1, len(perms[0])) if folds_at(cut)]
    require(cuts, "the inputs are not folded into matrices at one axis")
    return ops.fusion_transpose_flatten_concat(x, perms[0], cuts[0], 1 if axis % 2 else 0)


PASSES = (
    fusion(
        "conv-elementwise-add-act-fuse", "convolution with bias, residual and relu", conv2d_fusion
    ),
    fusion("bn-add-act-fuse", "relu(batch_norm(x) + z), in training", fused_bn_add_activation),
    fusion(
        "transpose-flatten-concat-fuse",
        "concat of transposed and flattened maps, as in detection heads",
        fusion_transpose_flatten_concat,
    ),
)
