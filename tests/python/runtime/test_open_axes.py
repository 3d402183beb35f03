import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx
from paddlefx import PaddlefxError, export, varying


def test_open_axes_outlive_saving(tmp_path):
    model = nn.Sequential(nn.Conv2D(3, 4, 3), nn.AdaptiveAvgPool2D(1), nn.Flatten())
    program = export(model, varying(paddle.randn([2, 3, 8, 9]), 0, -2, -1))
    assert "tensor<?x3x?x?xf32>" in str(program)
    program.save(tmp_path / "m.mlir")
    for each in (program, paddlefx.load(tmp_path / "m.mlir", "paddle")):
        for shape in ([1, 3, 5, 5], [3, 3, 12, 7]):
            x = paddle.randn(shape)
            np.testing.assert_allclose(each(x).numpy(), model(x).numpy(), atol=1e-5)


def test_a_branch_on_a_size_is_checked_on_each_call(tmp_path):
    def function(scale, pair):
        return pair[0] * scale if pair[1].shape[0] > 3 else -pair[0]

    program = export(function, 2.0, [paddle.ones([1]), varying(paddle.ones([5]), 0)])
    program.save(tmp_path / "m.mlir")
    loaded = paddlefx.load(tmp_path / "m.mlir", "reference")
    assert loaded(paddle.ones([1]), paddle.ones([4])).tolist() == [2]
    with pytest.raises(ValueError, match=r"exported for pair_1\.shape\[0\] - 4 >= 0"):
        loaded(paddle.ones([1]), paddle.ones([3]))


def test_an_axis_that_the_code_fixes_is_named():
    with pytest.raises(PaddlefxError, match=r"input\.shape\[1\] cannot vary.* to be 3"):
        export(nn.Linear(3, 2), varying(paddle.ones([4, 3]), 1))
    with pytest.raises(ValueError, match="has no axis 2"):
        varying(paddle.ones([4, 3]), 2)


@pytest.mark.parametrize("condition", ["dim.__class__", "9 ** 9", "dim(", "dim(5, 0) == 0"])
def test_a_condition_in_a_file_is_only_arithmetic(tmp_path, condition):
    x = paddle.ones([2])
    text = str(export(lambda x: x + x, varying(x, 0)))
    (tmp_path / "m.mlir").write_text(text.replace("dim(0, 0) - 1 >= 0", condition))
    with pytest.raises(PaddlefxError, match="no condition on the inputs"):
        paddlefx.load(tmp_path / "m.mlir")(x)
