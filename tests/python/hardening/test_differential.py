import os
import signal

import numpy as np
import pytest

from fuzz import differential
from harness import guard_pages
from harness.native_harness import Case, randn
from harness.processes import exit_code
from paddlefx.lowering import reference
from paddlefx.lowering.loops.buffers import Temporary
from paddlefx.paddle_dialect import DType, Tensor, ops
from paddlefx.paddle_dialect.support.errors import InvalidOp


@pytest.mark.parametrize("seed", range(60))
def test_back_ends_agree_before_and_after_passes(seed, monkeypatch):
    guard_pages.install(monkeypatch)
    differential.check(seed)


MISHANDLED = {
    "split": lambda x: ops.split(x, (1, -1), -1),
    "split_with_num": lambda x: ops.split_with_num(x, 2, -1),
    "slice": lambda x: ops.slice(x, (-1,), (1,), (2,), (1,), (-1,)),
    "strided_slice": lambda x: ops.strided_slice(x, (-1,), (0,), (4,), (2,)),
    "set_value": lambda x: ops.set_value(x, (0,), (1,), (1,), (-1,), values=(3.0,)),
    "take_along_axis": lambda x: ops.take_along_axis(x, ops.full((2, 3, 1), 1, DType.INT64), -1),
    "exclusive_sum_of_one": lambda x: ops.cumsum(ops.sum(x, keepdim=True), exclusive=True),
}


@pytest.mark.parametrize("name", MISHANDLED)
def test_paddles_kernels_are_kept_from_what_they_get_wrong(name):
    case = Case(lambda _, x: MISHANDLED[name](x), randn(2, 3, 4))
    [got] = differential.outcomes_of(case.graph, "paddle", [case.inputs])
    np.testing.assert_equal(got, reference.evaluate(case.graph, case.inputs))


def test_ops_refuse_the_empty_operands_that_eager_treats_otherwise():
    with pytest.raises(InvalidOp, match="nothing is left for -1"):
        ops.split(Tensor([1], DType.FLOAT32), (1, -1))
    with pytest.raises(InvalidOp, match="no channels"):
        ops.conv2d(*[Tensor([1, 0, 3, 3], DType.FLOAT32)] * 2)


@pytest.mark.parametrize(("missing", "expected"), [(0, 0), (4, -signal.SIGSEGV)])
def test_guard_pages_catch_a_temporary_that_is_one_element_short(missing, expected, monkeypatch):
    case = Case(lambda _, x: ops.matmul(ops.matmul(x, x), x), randn(7, 7))
    case.routine = guard_pages.GuardedRoutine(case.lowered)
    monkeypatch.setattr(Temporary, "bytes", property(lambda self: 4 * self.count - missing))

    def run():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        [x], [result] = case.inputs, case.run()
        np.testing.assert_allclose(result, x @ x @ x, atol=1e-4)

    assert exit_code(run) == expected
