"""The GPU's programs in Paddle's real executor, with a stand-in for each kernel."""

import numpy as np
import paddle
import pytest

from cases.fused_cases import CASES, GPU_CASES, Example, assert_close, kernel_of
from harness.saved_programs import SavedModel
from paddlefx.lowering import paddle as kernels
from paddlefx.lowering.paddle.executor import ProgramRunner
from paddlefx.lowering.paddle.program import build_program
from paddlefx.lowering.paddle.selection import FusionTarget
from paddlefx.lowering.paddle.tensors import DeviceWeights, cpu_place, to_array, to_tensor
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ops.fused.declaration import AMPERE

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TOLERANCES = {DType.BFLOAT16: 1e-1, DType.FLOAT16: 3e-2, DType.FLOAT32: 2e-5, DType.FLOAT64: 2e-5}
GPU_ONLY = [case for case in GPU_CASES if not kernel_of(case).cpu]
VARIANTS = [(case, dtype) for case in GPU_ONLY for dtype in kernel_of(case).gpu]
VARIANTS.remove(("conv2d_fusion/no_activation", DType.FLOAT16))  # a CPU cannot add halves


def assert_right(case, dtype, got):
    wide = Example(CASES[case])
    tolerance = 1e-3 if "int8" in case else TOLERANCES[dtype]
    got = [array.astype(np.float32) for array in got]
    assert_close(got, kernels.replay(wide.graph, wide.tensors()), tolerance)


def test_all_twelve_kernels_are_tried():
    assert len({kernel_of(case).name for case, _ in VARIANTS}) == 12


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("case", "dtype"), VARIANTS, ids=str)
def test_the_executor_reaches_the_kernel_of_the_datas_dtype(case, dtype, dynamic, stand_ins):
    example = Example(CASES[case], dtype, dynamic, hinted=True)
    program = build_program(example.graph, FusionTarget("gpu", AMPERE))
    run = ProgramRunner(program, DeviceWeights(cpu_place()))
    for _ in range(2):  # a kernel that wrote to a weight would spoil the second call
        results = run(*(to_tensor(array, cpu_place()) for array in example.arrays))
        assert_right(case, dtype, map(to_array, results))
    assert stand_ins.calls == [(kernel_of(case).name, dtype)] * 2


@pytest.mark.parametrize("case", [case for case in GPU_ONLY if "/" not in case])
def test_paddle_inference_reaches_the_saved_kernel(case, stand_ins, tmp_path):
    kernel = kernel_of(case)
    dtype = DType.FLOAT32 if DType.FLOAT32 in kernel.gpu else DType.FLOAT16
    example = Example(CASES[case], dtype)
    kernels.save_inference_model(example.graph, tmp_path / "model", "gpu")
    got = SavedModel(tmp_path / "model").run_in_paddle_inference(example.arrays)
    assert_right(case, dtype, got)
    assert stand_ins.calls == [(kernel.name, dtype)]


def test_a_misaligned_view_is_copied_before_a_kernel_reads_it(stand_ins):
    example = Example(CASES["fused_bias_dropout_residual_layer_norm"])
    (x,) = example.tensors()
    view = paddle.concat([paddle.zeros([1]), x.flatten()])[1:].reshape(x.shape)
    assert view.is_contiguous() and view.data_ptr() % 16 == 4
    got = kernels.compile_graph(example.graph, strict=True)(view)
    assert_close(got, kernels.replay(example.graph, [x]))
    assert len(stand_ins.calls) == 1


@pytest.mark.parametrize("case", ["multihead_matmul/unmasked", "fused_embedding_eltwise_layernorm"])
def test_a_batch_that_outgrows_the_grid_runs_unfused_for_that_call_alone(case, stand_ins):
    example = Example(CASES[case], dynamic=True, hinted=True)
    compiled = kernels.compile_graph(example.graph, strict=True)
    for batch, launches in [(2, 1), (65_536, 0), (3, 1)]:
        first, *rest = example.arrays
        rows = np.repeat(first[:1, :1], batch, 0)
        inputs = [*map(paddle.to_tensor, (rows, *(array[:1] for array in rest)))]
        stand_ins.calls.clear()
        assert_close(compiled(*inputs), kernels.replay(example.graph, inputs))
        assert len(stand_ins.calls) == launches
