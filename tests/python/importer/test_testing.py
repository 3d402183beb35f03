import numpy as np
import paddle
import pytest

import paddlefx
from harness.saved_models import SmallNet, floats, save, save_small_net
from paddlefx._runtime import driver
from paddlefx._runtime.distance import error_of
from paddlefx._runtime.settings import Settings
from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.patterns import op, rule, v
from paddlefx.testing import assert_passes


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_small_net(tmp_path_factory.mktemp("net"))


@rule(op.relu(v.x))
def too_smooth(x):
    return ops.silu(x)


def test_a_saved_model(model):
    counts = {"fc": 2, "matmul": 0, "paddle.batch_norm": 0}
    outcome = assert_passes(
        model, ["conv-bn-fuse", "fc-fuse"], counts, shapes={"image": [3, 3, 5, 4]}
    )
    assert outcome.ops_before["matmul"] == 2
    assert outcome.error < 1e-5


def test_a_layer_and_a_program():
    layer, image = SmallNet(), floats(2, 3, 4, 4)
    layer.eval()
    assert_passes(layer, ["fc-fuse"], {"fc": 2}, inputs=[image])
    program = paddlefx.export(layer, paddle.to_tensor(image))
    assert_passes(program, ["fc-fuse"], {"fc": 2})
    assert "paddle.fc" not in str(program)


def test_a_pass_that_does_not_fire(model):
    with pytest.raises(AssertionError, match=r"expected 2 paddle\.fc, found 0\nleft: .*2 matmul"):
        assert_passes(model, ["cse"], {"fc": 2})
    with pytest.raises(ValueError, match="no op 'matmull'"):
        assert_passes(model, ["fc-fuse"], {"matmull": 0})


def test_a_wrong_rule_is_named_with_the_first_op_that_it_spoils(model):
    place = r"model\.json:17"  # the first relu
    with pytest.raises(
        AssertionError, match=rf"too_smooth-fuse is at fault, in paddle.silu .*{place}"
    ):
        assert_passes(model, ["conv-bn-fuse", too_smooth, "fc-fuse"], {})


def test_an_op_that_a_rule_drops_is_named(model):
    @rule(op.relu(v.x))
    def dropped(x):
        return x

    with pytest.raises(AssertionError, match=r"at fault, in paddle\.relu at .*model\.json:17"):
        assert_passes(model, [dropped], {})


def test_the_op_at_fault_is_found_inside_loops_and_branches(tmp_path):
    def nested(x):
        for _ in range(paddle.shape(x)[0]):
            if x.abs().sum() > 0:  # noqa: SIM108
                x = paddle.nn.functional.relu(x) + 1
            else:
                x = x * 2
        return x

    with pytest.raises(AssertionError, match=r"too_smooth-fuse is at fault, in paddle\.silu"):
        assert_passes(save(nested, tmp_path, x=[None, 4]), [too_smooth], {})


def test_a_model_that_draws_random_numbers(tmp_path):
    def noisy(x):
        return paddle.nn.functional.relu(x + paddle.randn([4]))

    model = save(noisy, tmp_path, x=[None, 4])
    paddle.seed(7)
    expected = paddle.rand([3])
    paddle.seed(7)
    assert assert_passes(model, None, {}).error < 1e-6
    assert paddle.equal_all(paddle.rand([3]), expected)
    with pytest.raises(AssertionError, match=r"too_smooth-fuse is at fault, in paddle\.silu"):
        assert_passes(model, [too_smooth], {})


def test_a_wrong_back_end_is_told_from_a_wrong_pass(model, monkeypatch):
    whole = driver.Driver._whole

    def faulty(self, graph):
        if self.backend.name == "reference":
            self.settings = Settings("reference", [too_smooth])
        return whole(self, graph)

    monkeypatch.setattr(driver.Driver, "_whole", faulty)
    with pytest.raises(AssertionError, match=r"reference back end is at fault, in paddle\.relu"):
        assert_passes(model, ["conv-bn-fuse"], {})


def test_an_output_of_pure_rounding_noise_excuses_no_other():
    def centred(x):
        return paddle.nn.functional.layer_norm(x, [64]).mean(-1), paddle.nn.functional.relu(x)

    outcome = assert_passes(centred, ["decompose"], {"layer_norm": 0}, inputs=[floats(8, 64)])
    assert outcome.error > 0.01
    with pytest.raises(AssertionError, match="too_smooth-fuse is at fault"):
        assert_passes(centred, [too_smooth], {}, inputs=[floats(8, 64)])


def test_a_users_rule_reaches_a_loaded_program(model):
    image = floats(1, 3, 4, 4)
    usual, changed = (paddlefx.load(model, "reference", p)(image) for p in (None, [too_smooth]))
    assert error_of(changed, usual) > 0.01


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], 0),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([np.nan, 2.0], [1.0, 2.0], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([[1.0]], [1.0], np.inf),
        ([10**9], [10**9 + 1], np.inf),
        ([2e-20], [1e-20], 0.5),
        ([], [], 0),
    ],
)
def test_the_measure_of_error(got, expected, error):
    assert error_of(np.array(got), np.array(expected)) == pytest.approx(error)
