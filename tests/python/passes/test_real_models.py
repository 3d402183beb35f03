"""The passes on models as people write them, captured from Python or saved by Paddle."""

import math

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

from harness.saved_models import save
from paddlefx.testing import assert_passes


def randomized(layer):
    for name, tensor in layer.state_dict().items():
        if tensor.ndim == 1:
            tensor.set_value(paddle.rand(tensor.shape) + (0.5 if "variance" in name else -0.5))
    layer.eval()
    return layer


class Attention(nn.Layer):
    """A pre-norm attention block of 2 heads of width 4, around one way to write its middle."""

    def __init__(self, middle):
        super().__init__()
        self.middle = middle
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.q, self.k, self.v = nn.Linear(8, 8), nn.Linear(8, 8, bias_attr=False), nn.Linear(8, 8)
        self.drop = nn.Dropout(0.1)

    def forward(self, x, mask):
        return x + self.drop(self.out(self.middle(self, self.norm(x), mask)))


def vision_transformer(self, x, mask):
    length, width = x.shape[1:]
    qkv = self.qkv(x).reshape((-1, length, 3, 2, width // 2)).transpose((2, 0, 3, 1, 4))
    weights = F.softmax(qkv[0].matmul(qkv[1].transpose((0, 1, 3, 2))) * 4**-0.5, axis=-1)
    return self.drop(weights).matmul(qkv[2]).transpose((0, 2, 1, 3)).reshape((-1, length, width))


def gpt(self, x, mask):
    qkv = paddle.transpose(paddle.reshape(self.qkv(x), [0, 0, 2, 12]), [0, 2, 1, 3])
    q, k, v = paddle.split(qkv, 3, axis=-1)
    weights = F.softmax(paddle.matmul(q * 0.5, k, transpose_y=True) + mask)
    return paddle.reshape(paddle.transpose(weights @ v, [0, 2, 1, 3]), [0, 0, -1])


def chunked(self, x, mask):
    batch, length, _ = x.shape
    parts = self.qkv(x).chunk(3, axis=2)
    q, k, v = (part.reshape([batch, length, 2, -1]).transpose([0, 2, 1, 3]) for part in parts)
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(k.shape[-1])
    return (F.softmax(mask + scores, 3) @ v).transpose([0, 2, 1, 3]).flatten(2)


def scaled_on_both_sides(self, x, mask):
    q = self.q(x).reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3]) * 4**-0.25
    k = self.k(x).reshape([0, 0, 2, 4]).transpose([0, 2, 3, 1]) * 4**-0.25
    v = self.v(x).reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3])
    return (F.softmax(q @ k + mask) @ v).transpose([0, 2, 1, 3]).flatten(start_axis=2)


def indexed_and_unscaled(self, x, mask):
    qkv = self.qkv(x)
    parts = qkv[..., :8], qkv[..., 8:16], qkv[:, :, 16:]
    q, k, v = (part.reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3]) for part in parts)
    weights = F.softmax(paddle.matmul(q, k, transpose_y=True))
    return (weights @ v).transpose([0, 2, 1, 3]).reshape(x.shape)


def divided_by_a_tensor(self, x, mask):
    q, k, v = (
        part.reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3]) for part in self.qkv(x).chunk(3, 2)
    )
    scores = paddle.matmul(q, k, transpose_y=True) / paddle.sqrt(paddle.to_tensor(4.0))
    return (F.softmax(scores) @ v).transpose([0, 2, 1, 3]).flatten(2)


def einsums(self, x, mask):
    q, k, v = (layer(x).reshape([0, 0, 2, 4]) for layer in (self.q, self.k, self.v))
    weights = F.softmax(paddle.einsum("bihd,bjhd->bhij", q, k) * paddle.full([1], 4.0).rsqrt())
    return paddle.einsum("bhij,bjhd->bihd", weights, v).flatten(2)


def library_function(self, x, mask):
    q, k, v = (layer(x).reshape([0, 0, 2, 4]) for layer in (self.q, self.k, self.v))
    return F.scaled_dot_product_attention(q, k, v, mask, training=False).reshape(x.shape)


@pytest.mark.parametrize(
    "middle",
    [
        vision_transformer,
        gpt,
        chunked,
        scaled_on_both_sides,
        indexed_and_unscaled,
        divided_by_a_tensor,
        library_function,
    ],
)
def test_hand_written_attention(middle):
    layer = randomized(Attention(middle))
    inputs = paddle.randn([3, 5, 8]), paddle.randn([3, 1, 5, 5])
    assert_passes(layer, ["multihead-matmul-fuse"], {"multihead_matmul": 1}, inputs=inputs)
    assert_passes(layer, ["gpu-pipeline"], {"fused_attention": 1, "stack": 0}, inputs=inputs)


def test_attention_written_with_einsum():
    inputs = paddle.randn([3, 5, 8]), paddle.randn([1])
    layer = randomized(Attention(einsums))
    assert_passes(layer, ["gpu-pipeline"], {"fused_attention": 1}, inputs=inputs)


class Encoder(nn.Layer):
    """A sentence encoder in the form of MiniLM."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(30, 16, padding_idx=0), nn.Embedding(9, 16)
        self.segments, self.norm = nn.Embedding(2, 16), nn.LayerNorm(16, 1e-12)
        layer = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", layer_norm_eps=1e-12)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, ids):
        x = self.words(ids) + self.positions(paddle.arange(ids.shape[1]))
        x = self.norm(x + self.segments(paddle.zeros_like(ids)))
        return self.encoder(x, (ids > 0)[:, None, None, :])


TWO_LAYERS = {"fused_attention": 2, "fused_feedforward": 2, "matmul": 0, "fc": 0, "layer_norm": 0}


def test_the_gpu_pipeline_fuses_a_whole_encoder():
    ids = paddle.to_tensor([[4, 7, 1, 9], [3, 2, 0, 0]])
    counts = TWO_LAYERS | {"fused_bias_dropout_residual_layer_norm": 1, "embedding": 1}
    assert_passes(randomized(Encoder()), ["gpu-pipeline"], counts, inputs=[ids])


def test_a_saved_encoder_fuses_though_its_sizes_are_unknown(tmp_path):
    model = save(
        randomized(Encoder().encoder), tmp_path, x=[None, None, 16], mask=[None, 1, 1, None]
    )
    shapes = {"x": (2, 5, 16), "mask": (1, 1, 1, 5)}
    assert_passes(model, ["gpu-pipeline"], TWO_LAYERS, shapes=shapes)


def test_the_gpu_pipeline_fuses_every_convolution_of_a_resnet():
    layer = randomized(paddle.vision.models.resnet18(num_classes=3))
    counts = {"conv2d_fusion": 20, "conv2d": 0, "batch_norm": 0, "add": 0, "relu": 0, "fc": 1}
    image = paddle.randn([1, 3, 32, 32])
    assert_passes(layer, ["gpu-pipeline"], counts, inputs=[image], backend="paddle")


class Decoder(nn.Layer):
    def __init__(self, make_mask):
        super().__init__()
        self.make_mask = make_mask
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", normalize_before=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, x):
        return self.layers(x, self.make_mask(x.shape[1]))


@pytest.mark.parametrize(
    ("make_mask", "is_causal"),
    [
        (lambda n: paddle.triu(paddle.ones((n, n)) * -np.inf, 1), True),
        (lambda n: paddle.tril(paddle.ones([n, n], "bool")), True),
        (lambda n: (1 - paddle.ones([1, 1, n, n]).tril()) * -1e9, True),
        (lambda n: paddle.zeros([n, n]).masked_fill(paddle.ones([n, n]).triu(1) > 0, -1e9), True),
        (lambda n: paddle.arange(n) <= paddle.arange(n)[:, None], True),
        (lambda n: paddle.arange(n) < paddle.arange(n)[:, None], False),
        (lambda n: paddle.arange(n) >= paddle.arange(n)[:, None], False),
        (lambda n: paddle.triu(paddle.full([n, n], -10.0), 1), False),
        (lambda n: paddle.triu(paddle.full([n, n], -1e9), 1).T, False),
    ],
)
def test_only_a_causal_stack_becomes_one_op(make_mask, is_causal):
    layer, x = randomized(Decoder(make_mask)), paddle.randn([2, 9, 8])
    counts = {"fused_multi_transformer": 1, "fused_attention": 0} if is_causal else TWO_LAYERS
    assert_passes(layer, ["gpu-pipeline"], counts, inputs=[x], backend="paddle")


@pytest.mark.parametrize(
    ("conv", "norm", "shape"),
    [
        (lambda: nn.Conv1D(4, 6, 3), lambda: nn.BatchNorm1D(6), [2, 4, 8]),
        (
            lambda: nn.Conv1D(4, 6, 3, data_format="NLC"),
            lambda: nn.BatchNorm1D(6, data_format="NLC"),
            [2, 8, 4],
        ),
        (lambda: nn.Conv2D(4, 4, 3, groups=4), lambda: nn.BatchNorm(4), [2, 4, 5, 5]),
        (lambda: nn.Conv2DTranspose(4, 6, 2, 2, groups=2), lambda: nn.BatchNorm2D(6), [1, 4, 3, 3]),
        (lambda: nn.Conv3D(2, 3, 2), lambda: nn.BatchNorm3D(3), [1, 2, 3, 3, 3]),
    ],
    ids=["1d", "1d channels last", "depthwise", "transposed", "3d"],
)
def test_batch_norm_folds_into_each_kind_of_convolution(conv, norm, shape):
    layer = randomized(nn.Sequential(conv(), norm()))
    counts = {"add": 1, "batch_norm": 0, "multiply": 0}
    assert_passes(layer, ["conv-bn-fuse", "const-fold"], counts, inputs=[paddle.randn(shape)])
