"""What guards the GPU path, tried on a CPU that is taken for a GPU.

`fc` has a kernel on both, so it really runs in a whole program. The others fail as a GPU might.
"""

import dataclasses

import numpy as np
import paddle
import pytest

import paddlefx
from cases.fused_cases import CASES, GPU_CASES, Example, assert_close, kernel_of
from paddlefx.lowering import paddle as kernels
from paddlefx.lowering.paddle.executor import ProgramRunner
from paddlefx.paddle_dialect import DType, ops
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS
from paddlefx.paddle_dialect.support.errors import CompileError

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("cpu_as_gpu"),
]


@pytest.fixture
def programs_run(monkeypatch):
    runs, run = [], ProgramRunner.__call__
    monkeypatch.setattr(ProgramRunner, "__call__", lambda *a: runs.append(1) or run(*a))
    return runs


@pytest.fixture
def fc_forgets_relu(monkeypatch):
    fusion = FUSIONS[ops.fc]
    faulty = dataclasses.replace(
        fusion.kernel, adapt=lambda n: n.arguments | {"activation_type": ""}
    )
    monkeypatch.setitem(FUSIONS, ops.fc, dataclasses.replace(fusion, kernel=faulty))


def expected_of(example):
    return kernels.replay(example.graph, example.tensors())


def test_a_sound_program_is_kept_and_its_results_stay_its_callers(programs_run):
    example = Example(CASES["fc"])
    compiled = kernels.compile_graph(example.graph)
    first = compiled(*example.tensors())
    second = compiled(*(-tensor for tensor in example.tensors()))
    assert_close(first, expected_of(example))
    assert_close(second, kernels.replay(example.graph, [-t for t in example.tensors()]))
    assert (compiled.kernels, len(programs_run)) == (["fc"], 2)


def test_a_wrong_kernel_warns_once_and_is_dropped(fc_forgets_relu, programs_run):
    example = Example(CASES["fc"])
    compiled = kernels.compile_graph(example.graph)
    with pytest.warns(RuntimeWarning, match="where the unfused graph gives 0.*runs unfused"):
        assert_close(compiled(*example.tensors()), expected_of(example))
    assert_close(compiled(*example.tensors()), expected_of(example))
    assert len(programs_run) == 1


def test_a_kernel_that_fails_warns_and_is_dropped():
    example = Example(CASES["skip_layernorm"])
    compiled = kernels.compile_graph(example.graph)
    with pytest.warns(RuntimeWarning, match="(?s)raised.*skip_layernorm"):
        assert_close(compiled(*example.tensors()), expected_of(example))


@pytest.mark.parametrize("full_graph", [False, True])
def test_compile_raises_only_under_full_graph(fc_forgets_relu, full_graph):
    layer, x = paddle.nn.Sequential(paddle.nn.Linear(4, 8), paddle.nn.ReLU()), paddle.randn([5, 4])
    fast = paddlefx.compile(layer, backend="paddle", passes=["fc-fuse"], full_graph=full_graph)
    outcome = pytest.raises(CompileError) if full_graph else pytest.warns(RuntimeWarning)
    with paddle.no_grad(), outcome:
        assert_close([fast(x)], [layer(x)])


def test_the_callers_own_error_does_not_condemn_the_kernels(programs_run):
    def build(e):
        rows = ops.embedding(e.given(np.arange(3)), e.weight(3, 4))
        return ops.fc(rows, e.weight(4, 2), e.weight(2))

    example = Example(build)
    compiled = kernels.compile_graph(example.graph)
    for _ in range(2):
        with pytest.raises(ValueError, match="embedding"):
            compiled(paddle.to_tensor([0, 1, 7]))
        before = len(programs_run)
        assert_close(compiled(*example.tensors()), expected_of(example))
        assert len(programs_run) == before + 1


def test_a_random_graph_is_not_run_twice(programs_run):
    example = Example(lambda e: ops.dropout(CASES["fc"](e)))
    paddle.seed(0)
    got = kernels.compile_graph(example.graph)(*example.tensors())
    paddle.seed(0)
    assert_close(got, expected_of(example))
    assert not programs_run


def test_a_program_reads_weights_again_when_told():
    example = Example(CASES["fc"])
    compiled = kernels.compile_graph(example.graph)
    compiled(*example.tensors())
    for name in example.graph.parameters:
        example.graph.weights[name].value[...] += 1
    compiled.reload_weights()
    assert_close(compiled(*example.tensors()), expected_of(example))


def test_new_weights_are_compared_at_once(monkeypatch):
    example = Example(CASES["fc"])
    compiled = kernels.compile_graph(example.graph, strict=True)
    for _ in range(5):
        compiled(*example.tensors())
    compiled.reload_weights()
    monkeypatch.setattr(ProgramRunner, "__call__", lambda *_: [-expected_of(example)[0]])
    with pytest.raises(CompileError, match="where the unfused graph gives"):
        compiled(*example.tensors())


def test_int8_kernels_are_chosen_again_when_the_weights_change():
    example = Example(CASES["fused_multi_transformer_int8"])
    compiled = kernels.compile_graph(example.graph)
    assert compiled.kernels == ["fused_multi_transformer_int8"]
    weight = example.graph.outputs[0].producer["ffn1_weight"][0]
    assert weight.dtype is DType.FLOAT32
    example.graph.weights[weight.producer["name"]].value[0, 0] = 0.5
    compiled.reload_weights()
    assert compiled.kernels == []


@pytest.mark.parametrize("case", GPU_CASES)
def test_choosing_a_kernel_for_changing_sizes_adds_no_guard(case):
    example = Example(CASES[case], kernel_of(case).gpu[0], dynamic=True, hinted=True)
    guards = example.graph.sizes.guards
    assert kernels.compile_graph(example.graph).kernels == [kernel_of(case).name]
    assert example.graph.sizes.guards == guards
