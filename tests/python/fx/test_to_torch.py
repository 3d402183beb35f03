import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx

torch = pytest.importorskip("torch")

FAMILIES = """alexnet densenet121 googlenet inception_v3 mobilenet_v1 mobilenet_v2
mobilenet_v3_small resnet18 shufflenet_v2_swish squeezenet1_0"""


class Encoder(nn.Layer):
    def __init__(self, normalize_before):
        super().__init__()
        self.words, self.positions = nn.Embedding(50, 16, padding_idx=0), nn.Embedding(8, 16)
        block = nn.TransformerEncoderLayer(
            16, 2, 32, activation="gelu", normalize_before=normalize_before
        )
        self.encoder = nn.TransformerEncoder(block, 2)

    def forward(self, ids):
        keep = (ids > 0).astype("float32")
        x = self.words(ids) + self.positions(paddle.arange(ids.shape[1]))
        return nn.functional.normalize(self.encoder(x, (1 - keep).unsqueeze([1, 2]) * -1e4).sum(1))


def assert_converts(model, x):
    model.eval()
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.set_value(weight + 0.2 * paddle.rand(weight.shape))
    converted = paddlefx.to_torch_fx(paddlefx.symbolic_trace(model))
    assert isinstance(converted, torch.fx.GraphModule)
    with paddle.no_grad(), torch.no_grad():
        got, expected = converted(torch.from_numpy(x.numpy())), model(x)
    for a, b in zip(paddle.utils.flatten(got), paddle.utils.flatten(expected), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-4 * float(b.abs().max()))


@pytest.mark.parametrize("name", FAMILIES.split())
def test_vision_families(name):
    size = {"alexnet": 224, "googlenet": 224, "inception_v3": 75}.get(name, 64)
    assert_converts(getattr(paddle.vision.models, name)(), paddle.randn([1, 3, size, size]))


@pytest.mark.parametrize("normalize_before", [False, True])
def test_a_transformer_encoder(normalize_before):
    assert_converts(Encoder(normalize_before), paddle.to_tensor([[4, 7, 9, 0], [3, 1, 0, 0]]))


def test_an_unmapped_op_is_named():
    with pytest.raises(
        paddlefx.PaddlefxError, match=r"to_torch.py:\d+: paddle.kron has no mapping"
    ):
        paddlefx.to_torch_fx(paddlefx.symbolic_trace(lambda x: paddle.kron(x, x)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.MaxPool2D(2, 2, 1, ceil_mode=True),
        lambda: nn.AvgPool2D(2, 3, ceil_mode=True),
        lambda: nn.AvgPool2D(3, 1, 1, divisor_override=3),
        lambda: nn.BatchNorm2D(4, use_global_stats=False),
        lambda: nn.Conv1D(4, 4, 3, padding=[1, 2]),
    ],
)
def test_an_option_that_means_something_else_in_pytorch_is_refused(build):
    with pytest.raises(paddlefx.PaddlefxError, match="has no mapping"):
        paddlefx.to_torch_fx(paddlefx.symbolic_trace(nn.Sequential(build())))


def test_frozen_statistics_and_partial_windows():
    model = nn.Sequential(
        nn.BatchNorm2D(4, use_global_stats=True), nn.AvgPool2D(3, 2, 1, ceil_mode=True)
    )
    x = paddle.randn([2, 4, 5, 6]) + 3
    converted = paddlefx.to_torch_fx(paddlefx.symbolic_trace(lambda x: model(x) * np.float32(2)))
    got = converted.train()(torch.from_numpy(x.numpy())).detach()
    np.testing.assert_allclose(got, model(x).numpy() * 2, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[:-1] + [2, 3]),  # noqa: RUF005
        lambda x: x.reshape([0] + x.shape[1:]),  # noqa: RUF005
        lambda x: x * (x.shape == [2, 4, 6]),
        lambda x: x * paddle.shape(x)[1].astype("float32"),
        lambda x: x.flatten().reshape(paddle.shape(x)) + paddle.ones(paddle.shape(x)),
        lambda x: x[:1].expand(paddle.shape(x)).tile(paddle.shape(x)[:1]),
        lambda x: x.reshape([paddle.shape(x)[0], -1])[:, : paddle.shape(x)[1]],
        lambda x: paddle.split(x, x.shape[1] // 2, 1)[1].unsqueeze(x.ndim),
        lambda x: x[:1].squeeze([]).clip().astype(np.float64),
        lambda x: paddle.matmul(x, x[0, 0], transpose_y=True),
        lambda x: nn.functional.softmax(x, 1, dtype="float64"),
    ],
)
def test_shapes_and_options_keep_paddles_meaning(function):
    x = paddle.randn([2, 4, 6])
    got = paddlefx.to_torch_fx(paddlefx.symbolic_trace(function))(torch.from_numpy(x.numpy()))
    np.testing.assert_allclose(got.numpy(), function(x).numpy(), atol=1e-5, strict=True)


def test_a_backward_slice_is_refused():
    with pytest.raises(paddlefx.PaddlefxError, match="negative step has no mapping"):
        paddlefx.to_torch_fx(paddlefx.symbolic_trace(lambda x: x[:, ::-1]))
