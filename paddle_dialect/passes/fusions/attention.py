"""Fusions of attention, and of the two halves of a transformer layer."""

from paddlefx.paddle_dialect import Tensor, ops
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.passes.base import fusion
from paddlefx.paddle_dialect.passes.idioms.attention import (
    DotProduct,
    MultiHead,
    SelfAttention,
    dot_product,
    multi_head,
    self_attention,
)
from paddlefx.paddle_dialect.passes.idioms.layers import (
    FeedForward,
    Linear,
    ResidualBlock,
    feed_forward,
    linear,
    linear_relu,
    residual_block,
)
from paddlefx.paddle_dialect.patterns import require, rule, v

attention_block = residual_block(multi_head(linear))
feed_forward_block = residual_block(feed_forward(linear, linear_relu))


@rule(dot_product(v.input)(v.packed).named("core"))
def self_dp_attention(packed: Tensor, core: DotProduct) -> Tensor:
    require(core.mask is None, "there is a mask")
    batch, heads, length, width = core.views[0].shape
    row = 3 * heads * width
    is_packed = packed.numel == batch * length * row and all(
        view.offset == index * heads * width and view.has_strides(length * row, width, row, 1)
        for index, view in enumerate(core.views)
    )
    require(is_packed, "Q, K and V are not packed as [B, S, 3, N, H]")
    packed = reshaped(packed, (batch, length, 3, heads, width))
    return ops.self_dp_attention(packed, core.alpha, int(heads))


@rule(self_attention(linear)().named("attention"))
def multihead_matmul(attention: SelfAttention[Linear]) -> Tensor:
    weight = ops.flatten(attention.packed(lambda layer: layer.weight), 2)
    bias = ops.flatten(attention.packed(Linear.bias_or_zeros), 1)
    return ops.multihead_matmul(
        attention.input, weight, bias, attention.mask, attention.alpha, attention.heads
    )


def qkv_operands(attention: SelfAttention[Linear]) -> tuple[Tensor, Tensor]:
    """The weight [3, N, H, E] and the bias [3, N, H], for the kernels that scale by 1/√H."""
    weight = attention.standardized(lambda layer: layer.weight)
    return ops.transpose(weight, (1, 2, 3, 0)), attention.standardized(Linear.bias_or_zeros)


@rule(attention_block().named("block"))
def fused_attention(block: ResidualBlock[MultiHead[Linear]]) -> Tensor:
    norm, attention, out = block.norm, block.branch.attention, block.branch.out
    return ops.fused_attention(
        block.input,
        norm.scale,
        norm.bias,
        *qkv_operands(attention),
        attention.mask,
        out.weight,
        out.bias(),
        block.norm_is_first,
        norm.epsilon,
    )


@rule(feed_forward_block().named("block"))
def fused_feedforward(block: ResidualBlock[FeedForward[Linear]]) -> Tensor:
    norm, up, down = block.norm, block.branch.up, block.branch.down
    return ops.fused_feedforward(
        block.input,
        up.weight,
        up.bias(),
        down.weight,
        down.bias(),
        norm.scale,
        norm.bias,
        block.norm_is_first,
        norm.epsilon,
        block.branch.activation,
    )


PASSES = (
    fusion("self-attention-fuse", "unmasked attention on packed Q, K and V", self_dp_attention),
    fusion("multihead-matmul-fuse", "the Q, K and V projections and attention", multihead_matmul),
    fusion("attention-fuse", "an attention block with its residual and norm", fused_attention),
    fusion(
        "feedforward-fuse", "a feed-forward block with its residual and norm", fused_feedforward
    ),
)
