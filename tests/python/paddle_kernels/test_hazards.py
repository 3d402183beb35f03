"""Values for which a kernel is wrong: its model shows that, and the default pipeline avoids it."""

import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx
from cases.fused_cases import Example, assert_close
from harness.saved_programs import SavedModel
from paddlefx._runtime.pipelines import optimize
from paddlefx.lowering import paddle as kernels
from paddlefx.paddle_dialect import DType, ops
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS
from paddlefx.paddle_dialect.passes.pipelines import PIPELINES

WIDTH = 768
NOISE = np.random.default_rng(0).normal(size=(64, WIDTH))
ROWS = {
    "large": (300 * NOISE).astype(np.float16),
    "off_centre": (50 + NOISE).astype(np.float16),
    "constant": np.linspace(1, 100, 64, dtype=np.float32)[:, None].repeat(WIDTH, 1),
}


def norm(e, x):
    scale, bias = (e.stored(np.full(WIDTH, value, e.dtype.numpy)) for value in (1, 0))
    return ops.layer_norm(x, scale, bias, 1e-5, 2)


def after_a_sum(e, rows):
    return norm(e, e.given(rows[None]) + e.given(np.zeros_like(rows[None])))


def after_a_product(e, rows):
    weight, bias = e.stored(np.zeros((1, WIDTH), rows.dtype)), e.stored(np.zeros_like(rows[0]))
    return norm(e, e.given(rows[None, :, :1]) @ weight + bias + e.given(rows[None]))


def after_embeddings(e, rows):
    ids = e.given(np.arange(len(rows))[None])
    first, second = (ops.embedding(ids, e.stored(table)) for table in (rows, np.zeros_like(rows)))
    return norm(e, first + second)


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize(
    ("build", "flag"),
    [
        (after_a_sum, "skip-layernorm-fuse"),
        (after_a_product, "fc-elementwise-layernorm-fuse"),
        (after_embeddings, "embedding-eltwise-layernorm-fuse"),
    ],
)
def test_the_pipeline_normalises_rows_that_the_named_kernel_spoils(build, flag, kind, tmp_path):
    rows = ROWS[kind]
    centred = rows.astype(np.float64) - rows.astype(np.float64).mean(1, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)

    def is_right(name):
        example = Example(lambda e: build(e, rows), DType.of_numpy(rows.dtype))
        optimize(example.graph, [name])
        kernels.save_inference_model(example.graph, tmp_path / name, "gpu")
        (got,) = SavedModel(tmp_path / name).run_on_contracts(example.arrays)
        return np.allclose(got[0], expected, rtol=0, atol=2e-2)

    assert is_right("gpu-pipeline")
    assert not is_right(flag)


@paddle.no_grad()
def test_the_pipeline_attends_to_a_wholly_masked_row_as_eager_does(stand_ins):
    layer, x, mask = (
        nn.MultiHeadAttention(8, 2),
        paddle.randn([2, 5, 8]),
        paddle.zeros([2, 1, 5, 5]),
    )
    layer.eval()
    mask[0, 0, 4] = float(np.finfo(np.float32).min)
    expected = layer(x, attn_mask=mask)
    default, named = (
        paddlefx.compile(layer, "paddle", passes=[name], full_graph=True)
        for name in ("gpu-pipeline", "multihead-matmul-fuse")
    )
    assert_close([default(x, attn_mask=mask)], [expected])
    assert not stand_ins.calls
    with pytest.raises(paddlefx.PaddlefxError, match="gave nan"):
        named(x, attn_mask=mask)


def test_no_pipeline_makes_an_op_whose_kernel_has_a_hazard():
    flags = {f.flag.removeprefix("--") for f in FUSIONS.values() if f.kernel.hazard}
    assert len(flags) == 4
    assert not any(flags.intersection(pipeline.passes) for pipeline in PIPELINES.values())
