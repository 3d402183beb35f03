"""A decoder stack as Paddle's own quantisation leaves it, fused and compared with eager."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.quantization import PTQ, QuantConfig
from paddle.quantization.observers import AbsmaxObserver

import paddlefx
from paddlefx._cli.opt import main


def quantized_stack(inputs, norm_is_first, remain_weight):
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", normalize_before=norm_is_first)
    stack = nn.TransformerEncoder(layer, 2)
    stack.eval()
    for vector in (parameter for parameter in stack.parameters() if parameter.ndim == 1):
        vector.set_value(paddle.rand(vector.shape))
    config = QuantConfig(activation=None, weight=None)
    config.add_type_config(nn.Linear, activation=AbsmaxObserver(), weight=AbsmaxObserver())
    observed = PTQ(config).quantize(stack)
    observed(*inputs)
    converted = PTQ(config).convert(observed, remain_weight=remain_weight)
    converted.eval()
    return converted


@pytest.mark.parametrize(("norm_is_first", "remain_weight"), [(True, False), (False, True)])
def test_int8_stack(tmp_path, norm_is_first, remain_weight):
    paddle.seed(0)
    before, after = tmp_path / "before.mlir", tmp_path / "after.mlir"
    inputs = paddle.randn([2, 5, 16]), paddle.triu(paddle.full([5, 5], -1e9), 1)
    with paddle.no_grad():
        stack = quantized_stack(inputs, norm_is_first, remain_weight)
        expected = stack(*inputs).numpy()
        paddlefx.export(stack, *inputs).save(before)
        flags = "--multi-transformer-int8-fuse", "--const-fold"
        assert main([str(before), *flags, "-o", str(after)]) == 0
        assert after.read_text().count("paddle.fused_multi_transformer_int8 ") == 1
        assert "quantize_linear" not in after.read_text()
        for backend in ("reference", "native", "paddle"):
            got = paddlefx.load(after, backend=backend)(*inputs).numpy()
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, err_msg=backend)
