"""All that can be proved of the GPU path without a GPU, from the programs that we save for one."""

import re
from pathlib import Path

import numpy as np
import paddle
import pytest

from cases.fused_cases import CASES, GPU_CASES, Example, assert_close, kernel_of
from cases.kernel_contracts import CONTRACTS
from harness.saved_programs import SavedModel, rebuilt_by_paddle
from paddlefx.lowering import paddle as kernels
from paddlefx.paddle_dialect import DType, ops
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS


def usual_dtype(case):
    return DType.FLOAT32 if DType.FLOAT32 in kernel_of(case).gpu else DType.FLOAT16


def saved(example, folder):
    kernels.save_inference_model(example.graph, folder / "model", "gpu")
    return SavedModel(folder / "model")


def test_every_gpu_kernel_has_a_case_and_a_contract():
    declared = {fusion.kernel.name for fusion in FUSIONS.values() if fusion.kernel.gpu}
    assert len(declared) == 13
    assert declared == {kernel_of(case).name for case in GPU_CASES} <= CONTRACTS.keys()


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT16], ids=str)
@pytest.mark.parametrize("case", GPU_CASES)
def test_the_kernels_contract_gives_the_ops_meaning(case, dtype, dynamic, tmp_path):
    example = Example(CASES[case], dtype, dynamic)
    model = saved(example, tmp_path)
    if dtype not in kernel_of(case).gpu or (dynamic and kernel_of(case).grid_batch):
        assert kernel_of(case).name not in model.kernels
        return
    assert model.kernels == [kernel_of(case).name]
    wide = Example(CASES[case])
    tolerance = 3e-2 if dtype is DType.FLOAT16 else 1e-3 if "int8" in case else 2e-5
    got = [array.astype(np.float32) for array in model.run_on_contracts(example.arrays)]
    assert_close(got, kernels.replay(wide.graph, wide.tensors()), tolerance)


_HEADER = Path(paddle.__file__).parent / "include/paddle/fluid/pir/dialect/operator/ir/pd_op.h"
_C_TYPES = {"bool": "a_bool", "int": "a_i32", "float": "a_f32", "const std::string&": "a_str"}


@pytest.fixture(scope="module")
def header():
    return _HEADER.read_text()


def declared_in(header, name):
    """The C++ type of each of the op's operands and attributes, in order."""
    builder = re.compile(r"static void Build\(.*?&argument, (.*?)\);")
    parameters = builder.search(header, header.index(f'"pd_op.{name}"'))[1]
    parameters = re.sub(r"=(\{.*?\}|[^,]*)", "", parameters).split(", ")
    return {each.split()[-1]: each.rpartition(" ")[0] for each in parameters}


@pytest.mark.parametrize("case", GPU_CASES)
def test_operands_and_attributes_are_those_that_paddle_declares(case, header, tmp_path):
    model = saved(Example(CASES[case], usual_dtype(case)), tmp_path)
    (op,) = model.fused
    described = model.described_ops()[model.ops.index(op)]
    declared = declared_in(header, kernel_of(case).name)
    operands = [name for name, c_type in declared.items() if c_type == "pir::Value"]
    assert len(described["I"]) == len(operands)
    assert len(described["O"]) == len(op.get_output_names())

    attributes = {each["N"]: each["AT"] for each in described["A"]}
    attributes.pop("struct_name", None)
    assert list(attributes) == list(declared)[len(operands) :]
    for name, attribute in attributes.items():
        element = re.fullmatch(r"const std::vector<(\w+)>&", declared[name])
        if element:
            assert {item["#"] for item in attribute["D"]} <= {f"0.{_C_TYPES[element[1]]}"}
        assert attribute["#"] == ("0.a_array" if element else f"0.{_C_TYPES[declared[name]]}")


@pytest.mark.parametrize(
    ("case", "dynamic"),
    [(case, False) for case in GPU_CASES]
    + [(case, True) for case in GPU_CASES if not kernel_of(case).grid_batch],
)
def test_result_types_are_those_that_paddle_infers(case, dynamic, tmp_path):
    model = saved(Example(CASES[case], usual_dtype(case), dynamic), tmp_path)
    (ours,) = model.fused
    # Paddle's builder for the int8 stack crashes without a cache, though its kernel needs none.
    cache = (
        {"cache_kv": [2, ours.result(1).shape[0], 4, 5, ours.result(1).shape[2] // 4]}
        if "int8" in case
        else {}
    )
    program = rebuilt_by_paddle(model, ours, cache)
    (theirs,) = [op for op in program.global_block().ops if op.name() == ours.name()]
    for name in kernel_of(case).returns:
        index = ours.get_output_names().index(name)
        assert ours.result(index).shape == theirs.result(index).shape
        if ours.name() != "pd_op.fused_multi_transformer_":  # whose inference sets no dtype
            assert ours.result(index).dtype == theirs.result(index).dtype


def _skip_layernorm_of_a_matrix(e):
    return ops.skip_layernorm(e.input(5, 16), e.input(5, 16), e.weight(16), e.weight(16))


def _skip_layernorm_over_two_axes(e):
    return ops.skip_layernorm(e.input(2, 5, 16), e.input(2, 5, 16), begin_norm_axis=1)


def _feedforward_of_a_matrix(e):
    weights = e.weight(8, 12), None, e.weight(12, 8), None, None, None
    return ops.fused_feedforward(e.input(5, 8), *weights)


def _too_many_heads_for_a_block(e):
    operands = e.input(1, 2, 1029), e.weight(1029, 3, 1029), e.weight(3, 1029)
    return ops.multihead_matmul(*operands, head_number=3)


def _projection_that_changes_the_width(e):
    operands = e.input(2, 5, 12), e.weight(12, 3, 32), e.weight(3, 32)
    return ops.multihead_matmul(*operands, head_number=4)


def _residual_larger_than_the_convolution(e):
    return ops.conv2d_fusion(
        e.input(1, 2, 3, 3), e.weight(4, 2, 1, 1), e.weight(4), e.input(2, 4, 3, 3)
    )


def _activation_that_cudnn_does_not_fuse(e):
    operands = e.input(1, 2, 3, 3), e.weight(4, 2, 1, 1), e.weight(4)
    return ops.conv2d_fusion(*operands, activation="sigmoid")


def _empty_batch(e):
    return ops.skip_layernorm(e.input(0, 5, 16), e.input(0, 5, 16))


def _ids_of_rank_one(e):
    ids = e.given(np.arange(5))
    return ops.fused_embedding_eltwise_layernorm((ids, ids), (e.weight(5, 8), e.weight(6, 8)))


@pytest.mark.parametrize(
    "build",
    [
        _skip_layernorm_of_a_matrix,
        _skip_layernorm_over_two_axes,
        _feedforward_of_a_matrix,
        _too_many_heads_for_a_block,
        _projection_that_changes_the_width,
        _residual_larger_than_the_convolution,
        _activation_that_cudnn_does_not_fuse,
        _empty_batch,
        _ids_of_rank_one,
    ],
)
def test_outside_its_preconditions_a_kernel_gives_way_to_the_decomposition(build, tmp_path):
    example = Example(build)
    model = saved(example, tmp_path)
    assert set(model.kernels) <= {"fc"}
    expected = kernels.replay(example.graph, example.tensors())
    assert_close(model.run_in_paddle_inference(example.arrays), expected)


def test_a_float32_stack_still_gets_the_kernels_of_its_layers(tmp_path):
    model = saved(Example(CASES["fused_multi_transformer"]), tmp_path)
    assert sorted(model.kernels) == ["fused_attention"] * 2 + ["fused_feedforward"] * 2


def test_ids_reach_the_fused_embedding_only_through_a_lookup_that_checks_them(tmp_path):
    example = Example(CASES["fused_embedding_eltwise_layernorm"])
    example.arrays[0][0, 0] = 30
    with pytest.raises(IndexError) as raised:
        saved(example, tmp_path).run_on_contracts(example.arrays)
    assert "kernel_contracts" not in str(raised.traceback[-1].path)
