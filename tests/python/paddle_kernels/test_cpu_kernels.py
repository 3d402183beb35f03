"""Paddle's real CPU kernels run where they may, and only there."""

import numpy as np
import paddle
import pytest
from paddle import _legacy_C_ops
from paddle.base import core

from cases.fused_cases import CASES, Example, assert_close
from cases.kernel_contracts import CONTRACTS
from paddlefx.lowering import paddle as kernels
from paddlefx.lowering.paddle.selection import is_registered
from paddlefx.paddle_dialect import DType, ops
from paddlefx.paddle_dialect.ir.definition import OPS
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS

CPU_KERNELS = {op.name: fusion.kernel for op, fusion in FUSIONS.items() if fusion.kernel.cpu}
CPU_CASES = [case for case in CASES if case.partition("/")[0] in CPU_KERNELS]


@pytest.fixture
def ran(monkeypatch):
    """The names of the fused kernels that Paddle has finished running."""
    names = []

    def spy(name, binding):
        return lambda *arguments: (binding(*arguments), names.append(name))[0]

    for name in CPU_KERNELS:
        monkeypatch.setattr(_legacy_C_ops, name, spy(name, getattr(_legacy_C_ops, name)))
    return names


def assert_agrees(example, tolerance=1e-5):
    compiled = kernels.compile_graph(example.graph)
    expected = kernels.replay(example.graph, example.tensors())
    assert_close(compiled(*example.tensors()), expected, tolerance)


def test_the_declared_cpu_kernels_are_those_that_paddle_registers():
    assert len(CPU_KERNELS) == 8
    for fusion in FUSIONS.values():
        for dtype in fusion.kernel.cpu:
            assert is_registered(fusion.kernel, "cpu", dtype)
        assert is_registered(fusion.kernel, "cpu", DType.FLOAT32) == bool(fusion.kernel.cpu)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, dtype) for case in CPU_CASES for dtype in CPU_KERNELS[case.partition("/")[0]].cpu],
    ids=str,
)
def test_the_kernel_runs_and_agrees_with_the_decomposition(case, dtype, ran):
    name = case.partition("/")[0]
    assert_agrees(Example(CASES[case], dtype), 1e-5 if dtype is DType.FLOAT32 else 1e-12)
    can_run = name != "self_dp_attention" or core.supports_avx512f()
    assert ran == [name] * can_run


def test_the_call_of_self_dp_attention_keeps_to_its_contract(monkeypatch):
    """So much can be checked on a processor that would die in the real kernel."""

    def model(x, *attributes):
        named = dict(zip(attributes[::2], attributes[1::2], strict=True))
        out = CONTRACTS["self_dp_attention"](x.numpy(), **named)["out"]
        return paddle.to_tensor(out, "float32")

    monkeypatch.setattr(_legacy_C_ops, "self_dp_attention", model)
    monkeypatch.setattr(core, "supports_avx512f", lambda: True)
    example = Example(CASES["self_dp_attention"])
    assert kernels.compile_graph(example.graph).kernels == ["self_dp_attention"]
    assert_agrees(example)


def _gru(e, h0=None, **options):
    return ops.fusion_gru(e.rows(6), e.offsets(), h0, e.weight(6, 12), e.weight(4, 12), **options)


def _pool(e, pooltype="SUM", bounds=(0, 1, 5, 9), width=6):
    x, offsets = (e.rows(6), e.rows(width)), (e.offsets(), e.offsets(*bounds))
    return ops.fusion_seqpool_concat(x, offsets, pooltype)


def _seqconv(e, start):
    weights = e.weight(12, 5), e.weight(5)
    return ops.fusion_seqconv_eltadd_relu(e.rows(6), e.offsets(), *weights, 2, start)


OUTSIDE_PRECONDITIONS = {
    "relu without a bias": lambda e: ops.fc(e.input(3, 4), e.weight(4, 2), None, 1, "relu"),
    "fc of a vector": lambda e: ops.fc(e.input(4), e.weight(4, 2), e.weight(2), 0),
    "an empty batch": lambda e: ops.fc(e.input(0, 4), e.weight(4, 2), e.weight(2)),
    "batched squares": lambda e: ops.fusion_squared_mat_sub(e.input(2, 5, 8), e.weight(8, 6)),
    "a negative alpha": lambda e: ops.self_dp_attention(e.input(1, 3, 3, 2, 4), -0.5, 2),
    "origin mode": lambda e: _gru(e, origin_mode=True),
    "an initial state": lambda e: _gru(e, e.weight(3, 4)),
    "max pooling": lambda e: _pool(e, "MAX"),
    "an empty sequence": lambda e: _pool(e, "AVERAGE", (0, 4, 4, 9)),
    "two widths": lambda e: _pool(e, width=3),
    "a window ahead": lambda e: _seqconv(e, 1),
    "a window behind": lambda e: _seqconv(e, -3),
    "dropped counts": lambda e: ops.fusion_seqpool_cvm_concat(
        (e.rows(6),), (e.offsets(),), e.rows(2, 3), "SUM", False
    ),
}


@pytest.mark.parametrize("case", OUTSIDE_PRECONDITIONS)
def test_outside_its_preconditions_a_kernel_gives_way_to_the_decomposition(case, ran):
    example = Example(OUTSIDE_PRECONDITIONS[case])
    assert_agrees(example)
    assert example.graph.outputs[0].producer.op.name not in ran


@pytest.mark.parametrize("bounds", [(0, 3, 12), (1, 3, 9), (0, 5, 3, 9), (0, 3, 8)], ids=str)
def test_bad_offsets_never_reach_a_kernel(bounds, ran):
    example = Example(lambda e: ops.fusion_seqpool_concat((e.rows(6),), (e.offsets(*bounds),)))
    with pytest.raises(ValueError, match="offsets must rise from 0"):
        kernels.compile_graph(example.graph)(*example.tensors())
    assert not ran


@pytest.mark.parametrize("case", CPU_CASES)
def test_strided_inputs_and_special_values(case):
    example = Example(CASES[case])
    example.arrays[0].flat[[1, -1]] = np.nan, np.inf
    first, *rest = example.tensors()
    strided = paddle.stack([first, first], -1)[..., 0]
    assert not strided.is_contiguous()
    got = kernels.compile_graph(example.graph)(strided, *rest)
    assert_close(got, kernels.replay(example.graph, example.tensors()))


def _random_op(name, random):
    def size(most=20):
        return int(random.integers(1, most + 1))

    lengths = [size(4) for _ in range(size(4))]
    rows, width, out = sum(lengths), size() + 1, size(40)
    pooltype = str(random.choice(["SUM", "AVERAGE", "SQRT"]))

    def build(e):
        x, offsets = e.rows(width, rows), e.offsets(0, *np.cumsum(lengths))
        window, activations = size(5), random.choice(["identity", "sigmoid", "tanh", "relu"], 2)
        return OPS[name](*{
            "fc": lambda: (x, e.weight(width, out), e.weight(out), 1, "relu"),
            "fusion_repeated_fc_relu": lambda: (
                x, (e.weight(width, out), e.weight(out, 3)), (e.weight(out), e.weight(3))
            ),
            "fusion_squared_mat_sub": lambda: (x, e.weight(width, out), -0.25),
            "fusion_gru": lambda: (
                x, offsets, None, e.weight(width, 3 * out), e.weight(out, 3 * out),
                e.weight(1, 3 * out), *activations, size(2) == 1,
            ),
            "fusion_seqconv_eltadd_relu": lambda: (
                x, offsets, e.weight(window * width, out), e.weight(out), window, 1 - size(window)
            ),
            "fusion_seqpool_concat": lambda: ((x, x * x), (offsets, offsets), pooltype),
            "fusion_seqpool_cvm_concat": lambda: (
                (x, x * x), (offsets, offsets), e.rows(2, len(lengths)), pooltype
            ),
        }[name]())  # fmt: skip

    return build


@pytest.mark.parametrize("name", sorted(CPU_KERNELS.keys() - {"self_dp_attention"}))
def test_random_shapes_and_attributes(name, ran):
    random = np.random.default_rng(0)
    for _ in range(40):
        assert_agrees(Example(_random_op(name, random)), 1e-4)
    assert ran.count(name) == 40
