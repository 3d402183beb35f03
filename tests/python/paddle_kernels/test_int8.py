"""A decoder that Paddle's own quantisation has converted, fused and compared with itself."""

import subprocess

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn.quant.format import LinearDequanter, LinearQuanter
from paddle.quantization import PTQ, QuantConfig
from paddle.quantization.observers import AbsmaxObserver

import paddlefx
from cases.fused_cases import assert_close
from harness.saved_programs import SavedModel

BACKENDS = ["reference", "native", "paddle"]


class Decoder(nn.Layer):
    def __init__(self, norm_first):
        super().__init__()
        options = {"activation": "gelu", "normalize_before": norm_first}
        self.layers = nn.LayerList(nn.TransformerEncoderLayer(64, 4, 128, **options) for _ in "ab")

    def forward(self, x, mask):
        for layer in self.layers:
            x = layer(x, mask)
        return x


@pytest.fixture(scope="module", params=["norm_first", "norm_last"])
def stack(request, tmp_path_factory):
    """The folder that holds it, its inputs, its eager result, and how far quantising moved that."""
    paddle.seed(0)
    decoder = Decoder(request.param == "norm_first")
    for parameter in decoder.parameters():
        if parameter.ndim == 1:
            parameter.set_value(parameter + 0.1 * paddle.randn(parameter.shape))
    decoder.eval()
    inputs = paddle.randn([2, 5, 64]), paddle.triu(paddle.full([5, 5], float("-inf")), 1)
    config = QuantConfig(activation=None, weight=None)
    config.add_type_config(nn.Linear, activation=AbsmaxObserver(), weight=AbsmaxObserver())
    quantiser = PTQ(config)
    observed = quantiser.quantize(decoder)
    with paddle.no_grad():
        observed(*inputs)
        quantised = quantiser.convert(observed)
        quantised.eval()  # the new layers start in training mode, where no weight is folded
        expected = quantised(*inputs)
        effect = float((expected - decoder(*inputs)).abs().mean())
        folder = tmp_path_factory.mktemp("int8")
        paddlefx.export(quantised, *inputs).save(folder / "stack.mlir")
    command = "pfx-opt stack.mlir --multi-transformer-int8-fuse -o fused.mlir"
    subprocess.run(command.split(), cwd=folder, check=True)
    return folder, inputs, expected.numpy(), effect


def assert_same_but_for_rounding(got, expected, effect):
    """A last-bit difference can tip a rounding, but must do far less than quantising does."""
    assert np.abs(np.asarray(got) - expected).mean() < 0.05 * effect


def test_the_whole_stack_becomes_one_op(stack):
    text = (stack[0] / "fused.mlir").read_text()
    assert text.count("paddle.fused_multi_transformer_int8") == 1
    assert "paddle.matmul" not in text


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["stack", "fused"])
def test_it_agrees_with_eager(stack, name, backend):
    folder, inputs, expected, effect = stack
    got = paddlefx.load(folder / f"{name}.mlir", backend=backend)(*inputs)
    assert_same_but_for_rounding(got, expected, effect)


@pytest.mark.parametrize("stack", ["norm_last"], indirect=True)  # the other is too narrow
def test_the_gpu_kernels_contract_agrees_with_eager(stack):
    folder, inputs, expected, effect = stack
    command = "pfx-opt stack.mlir --gpu-pipeline --emit paddle -o out"
    subprocess.run(command.split(), cwd=folder, check=True)
    model = SavedModel(folder / "out")
    assert model.kernels == ["fused_multi_transformer_int8"]
    (got,) = model.run_on_contracts([x.numpy() for x in inputs])
    assert_same_but_for_rounding(got, expected, effect)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("scales", "axis"), [(1.0, -1), (0.0, -1), ([0.5, 1.0, 3.0], 1)])
def test_quantising_rounds_exactly_as_paddle_does(scales, axis, backend):
    zero = np.zeros_like(scales)
    quantise, restore = (cls(scales, zero, axis) for cls in (LinearQuanter, LinearDequanter))

    def function(x):
        return quantise(x), restore(quantise(x))

    x = paddle.arange(-300, 300, dtype="float32").reshape([-1, 3]) / 254  # ties, and both limits
    got = paddlefx.compile(function, backend=backend, full_graph=True)(x)
    assert_close(got[:1], function(x)[:1], 0)
    assert_close(got, function(x), 1e-6)


def test_no_gradient_passes_through_quantising():
    quantise, restore = (cls(1.0, 0.0) for cls in (LinearQuanter, LinearDequanter))

    def function(x):
        return restore(quantise(x)) * x + restore(x)

    x = paddle.to_tensor([0.25, -0.5], stop_gradient=False)
    compiled = paddlefx.compile(function, full_graph=True)
    for _ in range(2):
        assert_close(paddle.grad(compiled(x), [x]), paddle.grad(function(x), [x]))
