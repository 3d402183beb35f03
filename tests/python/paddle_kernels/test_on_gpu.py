"""The real GPU kernels. These tests run wherever a CUDA build of Paddle finds a device."""

import sys
import types
from pathlib import Path

import numpy as np
import paddle
import pytest
from packaging.requirements import Requirement

import paddlefx
from cases.fused_cases import CASES, GPU_CASES, Example, assert_close, kernel_of
from harness.saved_programs import SavedModel
from paddlefx.lowering import paddle as kernels
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.support.paddle_version import OLDEST, require_paddle

on_gpu = pytest.mark.skipif(
    not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()),
    reason="needs a CUDA build of Paddle, and a GPU",
)
TOLERANCES = {DType.FLOAT16: 3e-2, DType.FLOAT32: 5e-3, DType.FLOAT64: 1e-5}
VARIANTS = [(c, dtype) for c in GPU_CASES for dtype in kernel_of(c).gpu if dtype in TOLERANCES]


def skip_if_the_card_is_too_old(case):
    if kernel_of(case).needs_ampere and paddle.device.cuda.get_device_capability(0) < (8, 0):
        pytest.skip("needs Ampere")


def expected_on_cpu(case):
    example = Example(CASES[case])
    return [result.numpy() for result in kernels.replay(example.graph, example.tensors())]


def assert_same(case, got, dtype):
    got, expected = [np.asarray(x, np.float32) for x in got], expected_on_cpu(case)
    # cuDNN keeps the unbiased running variance, and the CPU the biased one.
    count = 2 if case == "fused_bn_add_activation" else None
    assert_close(got[:count], expected[:count], TOLERANCES[dtype])


@on_gpu
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("case", "dtype"), VARIANTS, ids=str)
def test_the_kernel_runs_and_agrees_with_the_cpu(case, dtype, dynamic):
    skip_if_the_card_is_too_old(case)
    example = Example(CASES[case], dtype, dynamic, hinted=True)
    inputs = example.tensors(paddle.CUDAPlace(0))
    compiled = kernels.compile_graph(example.graph, inputs[0].place, strict=True)
    assert compiled.kernels == [kernel_of(case).name]
    for _ in range(3):  # the third call is not checked against the unfused graph
        results = compiled(*inputs)
        assert all(result.place.is_gpu_place() for result in results)
        assert_same(case, [result.numpy() for result in results], dtype)


@on_gpu
@pytest.mark.parametrize(("case", "dtype"), VARIANTS, ids=str)
def test_paddle_inference_runs_the_saved_kernel(case, dtype, tmp_path):
    skip_if_the_card_is_too_old(case)
    example = Example(CASES[case], dtype, dynamic=not kernel_of(case).grid_batch)
    kernels.save_inference_model(example.graph, tmp_path / "model", "gpu")
    got = SavedModel(tmp_path / "model").run_in_paddle_inference(example.arrays, gpu=True)
    assert_same(case, got, dtype)


def resnet():
    return paddle.vision.models.resnet18(), [2, 3, 64, 64]


def encoder():
    layer = paddle.nn.TransformerEncoderLayer(64, 4, 128, activation="gelu")
    return paddle.nn.TransformerEncoder(layer, 2), [2, 9, 64]


@on_gpu
@pytest.mark.parametrize("build", [resnet, encoder])
def test_a_compiled_model_follows_its_batch_and_its_weights(build):
    paddle.set_device("gpu")
    model, shape = build()
    model.eval()
    compiled = paddlefx.compile(model, full_graph=True)
    with paddle.no_grad():
        for batch in (2, 3, 1):
            x = paddle.randn([batch, *shape[1:]])
            assert_close([compiled(x).numpy()], [model(x).numpy()], 5e-3)
            model.parameters()[0].scale_(1.5)


def test_the_version_check_accepts_the_gpu_distribution(monkeypatch):
    lines = (Path(__file__).parents[3] / "requirements-gpu.txt").read_text().splitlines()
    (requirement,) = [Requirement(line) for line in lines if not line.startswith("#")]
    assert str(requirement) == "paddlepaddle-gpu>={}.{}".format(*OLDEST)

    def only_the_gpu_distribution(name):
        assert name == requirement.name, f"{name} is not installed"

    monkeypatch.setattr("importlib.metadata.distribution", only_the_gpu_distribution)
    for version in ("3.3.0", "3.3.1.post126", "3.10.0"):
        assert version in requirement.specifier
        monkeypatch.setitem(sys.modules, "paddle", types.SimpleNamespace(__version__=version))
        require_paddle()
