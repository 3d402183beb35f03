"""The casts are Paddle's. Its static graphs show them without a GPU, by the rules of eager code."""

import contextlib

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle.amp import amp_lists
from paddle.base import core

import paddlefx
from cases.training_cases import gradients, leaf, mlp, rand, state
from harness.training_parity import assert_as_eager
from paddlefx._cli.opt import main
from paddlefx.frontend.tracer.tensors import amp, computing
from paddlefx.paddle_dialect.ir.definition import OPS
from paddlefx.paddle_dialect.passes import training
from paddlefx.paddle_dialect.text import storage

SHAPES = [(4, 8), (8, 8), (8,)]


def block(x, weight, bias):
    product = paddle.matmul(x, weight)
    gated = F.relu(product) * product
    normed = F.layer_norm(gated, [8], bias, bias)
    return product, gated, F.linear(x, weight, bias), F.softmax(product), normed, gated.exp().sum()


def dtypes_in_paddle(dtype, **options):
    """A build for CPUs takes only bfloat16, which has the same rules for these ops."""
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        inputs = [paddle.static.data(f"x{i}", shape, "float32") for i, shape in enumerate(SHAPES)]
        with paddle.amp.auto_cast(dtype="bfloat16", **options):
            names = [result.dtype.name for result in block(*inputs)]
    return [name.replace("BFLOAT16", dtype.upper()) for name in names]


@contextlib.contextmanager
def forced_auto_cast(level, dtype, custom_white_list=(), custom_black_list=()):
    """What `auto_cast` would do if it did not turn itself off on a CPU."""
    attributes = core._get_amp_attrs()
    before = attributes._amp_level, attributes._amp_dtype, core._get_amp_op_list()
    attributes._amp_level, attributes._amp_dtype = getattr(core.AmpLevel, level), dtype
    promoted, attributes._use_promote = attributes._use_promote, True
    allowed, blocked = amp_lists.white_list()[dtype][level], amp_lists.black_list()[dtype][level]
    core._set_amp_op_list(
        allowed.union(custom_white_list).difference(custom_black_list),
        blocked.union(custom_black_list).difference(custom_white_list),
    )
    try:
        yield
    finally:
        attributes._amp_level, attributes._amp_dtype, lists = before
        attributes._use_promote = promoted
        core._set_amp_op_list(*lists)


def assert_close(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        error = np.linalg.norm(got.astype("float32").numpy() - wanted.numpy())
        assert error < 0.05 * np.linalg.norm(wanted.numpy())


@pytest.mark.parametrize(
    "options",
    [
        {"level": "O1", "dtype": "float16"},
        {"level": "O1", "dtype": "bfloat16"},
        {"level": "O2", "dtype": "float16"},
        {"level": "O2", "dtype": "bfloat16"},
        {"level": "O1", "dtype": "float16", "custom_white_list": ["elementwise_add", "softmax"]},
        {"level": "O2", "dtype": "float16", "custom_black_list": ["elementwise_mul", "add"]},
    ],
    ids=str,
)
def test_a_trace_holds_the_casts_of_an_accelerator(options, monkeypatch):
    monkeypatch.setattr(amp, "has_half_precision", lambda place: True)
    monkeypatch.setattr(computing, "_has_kernel", lambda *arguments: True)
    inputs = [(rand(*shape) / 3).detach() for shape in SHAPES]
    inputs[1].stop_gradient = False
    fast = paddlefx.compile(block, backend="reference", full_graph=True)
    plain = fast(*inputs)
    with forced_auto_cast(**options):
        mixed = fast(*inputs)
    assert [result.dtype.name for result in mixed] == dtypes_in_paddle(**options)
    assert_close(mixed, plain)
    assert_close(*(paddle.grad(results[-1], inputs[1]) for results in (mixed, plain)))


def test_kernels_on_a_cpu_stay_in_float32():
    def scenario(wrap):
        x, weight = leaf(2, 3), leaf(3, 3)
        fn, half = wrap(lambda x, weight: F.relu(x @ weight)), x.astype("float16")
        with forced_auto_cast("O1", "float16"):
            y = wrap(lambda x, weight: paddle.matmul(x, weight).exp())(half, weight)
            z = fn(x, weight)
        (y + z).sum().backward()
        return y.dtype, z.dtype, y, weight.grad

    assert_as_eager(scenario)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_the_pass_on_the_reference_back_end(level, dtype, tmp_path):
    inputs, path = [rand(*shape) / 3 for shape in SHAPES], tmp_path / "block.mlir"
    paddlefx.export(block, *inputs).save(path)
    module = storage.load(path)
    module.main.marks.function |= {"amp_level": level, "amp_dtype": dtype}
    storage.save(module, path)
    assert main([str(path), "--auto-mixed-precision", "-o", f"{path}.out"]) == 0
    mixed = paddlefx.load(f"{path}.out", backend="reference")(*inputs)
    assert [result.dtype.name for result in mixed] == dtypes_in_paddle(level=level, dtype=dtype)
    assert_close(mixed, block(*inputs))


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_the_lists_of_the_pass_are_paddles(level):
    def known(lists):
        return amp._kernels(frozenset(lists["bfloat16"][level])) & OPS.keys()

    assert known(amp_lists.white_list()) == training.ALLOWED
    assert known(amp_lists.black_list()) == training.BLOCKED[level]


@pytest.mark.filterwarnings("ignore:.*(AmpScaler|amp_guard)")
def test_a_loop_with_a_grad_scaler():
    def scenario(wrap):
        model = mlp()
        fast, scaler = wrap(model), paddle.amp.GradScaler(init_loss_scaling=1024)
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        for _ in range(3):
            optimizer.clear_grad()
            with paddle.amp.auto_cast():
                loss = fast(rand(4, 3)).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return state(model), gradients(model)

    assert_as_eager(scenario)


def test_an_overflow_reaches_the_gradients_where_a_scaler_looks_for_it():
    model = mlp()
    (paddlefx.compile(model, full_graph=True)(rand(4, 3)).sum() * float("inf")).backward()
    assert not any(np.isfinite(gradient).all() for gradient in gradients(model).values())
