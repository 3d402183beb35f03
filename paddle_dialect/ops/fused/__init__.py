"""Paddle's fused ops. Each is one declaration: its meaning, and the kernel that can run it."""

from paddlefx.paddle_dialect.ops.fused.attention import (
    fused_attention,
    fused_feedforward,
    multihead_matmul,
    self_dp_attention,
)
from paddlefx.paddle_dialect.ops.fused.decoder import fused_multi_transformer
from paddlefx.paddle_dialect.ops.fused.decoder_int8 import fused_multi_transformer_int8
from paddlefx.paddle_dialect.ops.fused.linear import (
    fc,
    fusion_repeated_fc_relu,
    fusion_squared_mat_sub,
)
from paddlefx.paddle_dialect.ops.fused.norms import (
    fused_bias_dropout_residual_layer_norm,
    fused_embedding_eltwise_layernorm,
    fused_fc_elementwise_layernorm,
    skip_layernorm,
)
from paddlefx.paddle_dialect.ops.fused.sequences import (
    fusion_gru,
    fusion_seqconv_eltadd_relu,
    fusion_seqexpand_concat_fc,
    fusion_seqpool_concat,
    fusion_seqpool_cvm_concat,
)
from paddlefx.paddle_dialect.ops.fused.vision import (
    conv2d_fusion,
    fused_bn_add_activation,
    fusion_transpose_flatten_concat,
)

__all__ = [
    "conv2d_fusion",
    "fc",
    "fused_attention",
    "fused_bias_dropout_residual_layer_norm",
    "fused_bn_add_activation",
    "fused_embedding_eltwise_layernorm",
    "fused_fc_elementwise_layernorm",
    "fused_feedforward",
    "fused_multi_transformer",
    "fused_multi_transformer_int8",
    "fusion_gru",
    "fusion_repeated_fc_relu",
    "fusion_seqconv_eltadd_relu",
    "fusion_seqexpand_concat_fc",
    "fusion_seqpool_concat",
    "fusion_seqpool_cvm_concat",
    "fusion_squared_mat_sub",
    "fusion_transpose_flatten_concat",
    "multihead_matmul",
    "self_dp_attention",
    "skip_layernorm",
]
