"""Saved kernel calls, under dynamic dimensions, against eager code."""

import re

import paddle
import paddle.nn.functional as F
import pytest
from paddle import shape
from paddle.quantization import PTQ, QuantConfig
from paddle.quantization.observers import AbsmaxObserver

import paddlefx
from harness.saved_models import SmallNet, assert_close, eager, floats, run, save, save_static

OURS = {
    "reshape": lambda x: x.reshape([shape(x)[0], -1, shape(x)[3] // 2, 2]),
    "expand": lambda x: paddle.expand(x[:1], [shape(x)[2], -1, -1, -1]),
    "tile": lambda x: paddle.tile(x, [shape(x)[0], 1, 1, 2]),
    "resize": lambda x: F.interpolate(x, size=shape(x)[2:] * 2 + 1, mode="bilinear"),
    "pad": lambda x: F.pad(x, [0, (4 - shape(x)[3] % 4) % 4, 0, (4 - shape(x)[2] % 4) % 4]),
    "arange": lambda x: paddle.arange(shape(x)[2], dtype="float32") * x[0, 0, :, 0],
    "eye": lambda x: paddle.eye(shape(x)[3]) + x[0, 0, 0] + paddle.eye(1),
    "split": lambda x: paddle.split(x, [1, -1], 2),
    "slices": lambda x: (x[:, ::2, ::-1, 1:-1], x[..., None, -1]),
    "argmax": lambda x: (paddle.argmax(x), paddle.argmin(x, 1, keepdim=True, dtype="int32")),
    "clip": lambda x: paddle.clip(x, min=0),
    "mish": F.mish,
    "power": lambda x: 2**x,
}
LEFT_TO_PADDLE = {
    "topk": lambda x: paddle.topk(x, shape(x)[0])[0] + 1,
    "nonzero": lambda x: paddle.nonzero(x > 0).reshape([-1, 2]),
    "unique": lambda x: paddle.unique((x * 2).astype("int64"), return_counts=True),
    "clip": lambda x: paddle.clip(x, x.mean(), x.max()),
    "broadcast_tensors": lambda x: paddle.broadcast_tensors([x, x[:1, :1]]),
    "yolo_box": lambda x: paddle.vision.ops.yolo_box(
        paddle.concat([x, x[:, :2]], 1)[:, :, :4, :4],
        paddle.full([shape(x)[0], 2], 32, "int32"),
        [3, 4],
        1,
        0.1,
        8,
    ),
}


def imported(function, folder):
    program = paddlefx.load(save_static(function, folder, [-1, 4, -1, -1]), "reference")
    for x in (floats(2, 4, 5, 6), floats(3, 4, 7, 4)):
        assert_close(run(program, x), eager(function, x))
    return str(program)


@pytest.mark.parametrize("name", OURS)
def test_sizes_stay_symbolic(name, tmp_path):
    text = imported(OURS[name], tmp_path)
    assert "generic" not in text
    assert "magnitudes" not in text


@pytest.mark.parametrize("name", LEFT_TO_PADDLE)
def test_any_other_kernel_is_carried(name, tmp_path):
    assert set(re.findall(r'generic "(\w+)"', imported(LEFT_TO_PADDLE[name], tmp_path))) <= {name}


def test_a_size_from_float_arithmetic_is_read_at_run_time(tmp_path):
    def padded(x):
        height = paddle.ceil(shape(x)[2].astype("float32") / 3).astype("int64") * 3
        return paddle.zeros([height, 2]) + x.sum()

    assert "generic" not in imported(padded, tmp_path)


def test_random_draws_are_not_merged(tmp_path):
    def noise(x):
        return x + paddle.rand([64]) - paddle.rand([64])

    program = paddlefx.load(save_static(noise, tmp_path, [64]), "reference")
    assert program(0 * floats(64)).std() > 0.1


def test_a_quantised_model(tmp_path):
    paddle.seed(0)
    layer, quantizer = SmallNet(), PTQ(QuantConfig(AbsmaxObserver(), AbsmaxObserver()))
    layer.eval()
    observed = quantizer.quantize(layer)
    observed(paddle.to_tensor(floats(2, 3, 8, 8)))
    quantised, image = quantizer.convert(observed), floats(2, 3, 8, 8, seed=1)
    expected = eager(quantised, image)
    program = paddlefx.load(save(quantised, tmp_path, image=[2, 3, 8, 8]), "reference")
    assert_close(run(program, image), expected)
    assert "paddle.quantize_linear" in str(program)


def test_an_op_in_place_changes_what_later_ops_read(tmp_path):
    def overwritten(x):
        y, z = x * 2, x * 3
        results = paddle._C_ops.where_(x > 0, y, z), paddle._C_ops.relu_(z)
        return y + z, *results

    program, x = paddlefx.load(save_static(overwritten, tmp_path, [8]), "reference"), floats(8)
    assert_close(run(program, x), eager(overwritten, x))


def test_a_recurrent_layer_has_no_weight_for_its_dropout_state(tmp_path):
    layer, x = paddle.nn.LSTM(3, 4), floats(2, 5, 3)
    expected = eager(layer, x)
    program = paddlefx.load(save(layer, tmp_path, x=[None, None, 3]), "reference")
    assert_close(run(program, x), expected)
    assert str(program).count("paddle.parameter") == 4
