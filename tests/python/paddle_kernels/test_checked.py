"""When fused results are compared with the unfused graph's, and what counts as agreement."""

import warnings

import numpy as np
import paddle
import pytest

from paddlefx.lowering.paddle.checked import LONGEST_INTERVAL, Checked
from paddlefx.paddle_dialect.support.errors import CompileError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def strictly(fused, unfused=lambda x: x):
    return Checked(lambda x: [fused(x)], lambda x: [unfused(x)], strict=True)


@pytest.mark.parametrize(
    ("got", "is_fault"),
    [
        ([100.1, np.nan, -np.inf], False),
        ([110.0, np.nan, -np.inf], True),
        ([100.0, 0.0, -np.inf], True),
        ([np.nan, np.nan, -np.inf], True),
        ([100.0, np.nan], True),
    ],
)
def test_rounding_is_forgiven_and_nothing_else(got, is_fault):
    expected = paddle.to_tensor([100.0, np.nan, -np.inf])
    checked = Checked(lambda: [paddle.to_tensor(got)], lambda: [expected], strict=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (result,) = checked()
    assert (result is expected) == bool(caught) == is_fault


def test_a_kernel_that_fails_only_later_is_dropped_then():
    def fused(x):
        assert x.shape[0] < 3, "too long"
        return [x + 1]

    checked = Checked(fused, lambda x: [x + 1], strict=False)
    checked(paddle.ones([2]))
    with pytest.warns(RuntimeWarning, match="too long"):
        assert checked(paddle.ones([3]))[0].tolist() == [2, 2, 2]


@pytest.mark.parametrize("blank", [0.0, np.nan, 1.0])
def test_a_blank_warm_up_earns_no_trust_for_real_data(blank):
    checked = strictly(lambda x: x * x)
    for _ in range(10):
        checked(paddle.full([4], blank))
    with pytest.raises(CompileError):
        checked(paddle.randn([4]))


@pytest.mark.parametrize("length", [33, 31, 64])
def test_another_kind_of_size_is_compared_at_once(length):
    checked = strictly(lambda x: x if len(x) == 32 else -x)
    for _ in range(10):
        checked(paddle.randn([32]))
    with pytest.raises(CompileError):
        checked(paddle.randn([length]))


def test_comparisons_grow_rare_but_never_end():
    x, compared = paddle.randn([4]), []
    checked = strictly(lambda x: x, lambda x: compared.append(call) or x)
    for call in range(1, 4 * LONGEST_INTERVAL + 1):  # noqa: B007
        checked(x)
    assert compared == [2**i for i in range(11)] + [2048, 3072, 4096]


def test_a_fault_that_depends_on_the_values_is_found_later_and_stays_found():
    checked, x = strictly(lambda x: x.clip(-10, 10)), paddle.randn([4])
    for _ in range(7):
        checked(x)
    for _ in range(3):
        with pytest.raises(CompileError):
            checked(x + 100)


@pytest.mark.parametrize("masked", [1, 6])
def test_masked_logits_do_not_widen_the_allowance_of_the_others(masked):
    logits = paddle.to_tensor([1.0, 2.0, -1.5] + [-1e4] * masked)
    strictly(lambda x: x * 1.002)(logits)
    with pytest.raises(CompileError, match="gave -9 where"):
        strictly(lambda x: paddle.where(x == 1, x - 10, x))(logits)


def test_a_lone_logit_near_zero_keeps_the_allowance_of_earlier_ones():
    checked = strictly(lambda x: x + 1e-3)
    checked(paddle.to_tensor([2.0]))
    assert checked(paddle.to_tensor([0.0]))[0].item() == pytest.approx(1e-3)


def test_one_tipped_argmax_gives_the_unfused_result_and_rejects_nothing():
    checked = strictly(lambda x: (x + paddle.to_tensor([0, 1e-4])).argmax(), paddle.argmax)
    tie = paddle.to_tensor([1.00001, 1.0])
    assert checked(tie)[0].item() == 0
    for _ in range(40):
        checked(tie)
    assert checked(paddle.to_tensor([0.0, 1.0]))[0].item() == 1


def test_an_argmax_that_is_always_wrong_is_no_chance():
    checked = strictly(paddle.argmin, paddle.argmax)
    for x in paddle.randn([3, 5]):
        assert checked(x)[0].item() == x.argmax().item()
    with pytest.raises(CompileError, match="changed 1 integers"):
        checked(paddle.randn([5]))
