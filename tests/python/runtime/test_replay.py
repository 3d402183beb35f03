import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F

import paddlefx

pytestmark = pytest.mark.parametrize("backend", ["native", "reference", "paddle"])


def leaf(*shape):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal(shape), stop_gradient=False)


def assert_as_eager(scenario, backend):
    paddle.seed(0)
    expected = scenario(lambda fn: fn)
    paddle.seed(0)
    runs = paddlefx.stats().graph_runs
    got = scenario(lambda fn: paddlefx.compile(fn, backend=backend, full_graph=True))
    assert paddlefx.stats().graph_runs > runs
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if theirs is not None:
            np.testing.assert_allclose(np.array(ours), np.array(theirs), rtol=1e-4, atol=1e-5)


def test_training_moves_weights_and_statistics(backend):
    def scenario(wrap):
        model = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.Tanh())
        compiled, optimizer = wrap(model), paddle.optimizer.SGD(0.1, parameters=model.parameters())
        for _ in range(3):
            compiled(paddle.randn([4, 2, 5, 5])).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        return model.state_dict().values()

    assert_as_eager(scenario, backend)


def test_backward_sees_the_dropout_mask_of_forward(backend):
    def scenario(wrap):
        x = leaf(64)
        y = wrap(lambda x: F.dropout(x.exp(), 0.5) * 2)(x)
        between = paddle.rand([3])
        y.sum().backward()
        return y, x.grad, between, paddle.rand([3])

    assert_as_eager(scenario, backend)


def test_only_what_a_gradient_reaches_gets_one(backend):
    def scenario(wrap):
        a, b = leaf(3), leaf(3)
        results = wrap(lambda a, b: (a * b.detach(), b * 2, b.detach() + 1, a > 0))(a, b)
        results[0].sum().backward()
        return a.grad, b.grad, [result.stop_gradient for result in results]

    assert_as_eager(scenario, backend)


def test_gradient_of_a_gradient(backend):
    def scenario(wrap):
        x = leaf(4)
        (slope,) = paddle.grad(wrap(lambda x: (x * x).tanh())(x), x, create_graph=True)
        slope.sum().backward()
        return slope, x.grad

    assert_as_eager(scenario, backend)


def test_a_hook_fires_once(backend):
    def scenario(wrap):
        x, seen = leaf(3), []
        x.register_hook(lambda gradient: seen.append(gradient.numpy()))
        wrap(lambda x: x * x + x)(x).sum().backward()
        return seen

    assert_as_eager(scenario, backend)


def test_an_input_may_be_overwritten_before_backward(backend):
    def scenario(wrap):
        x = leaf(3)
        hidden = x * 2
        y = wrap(lambda x: x.exp())(hidden)
        hidden.scale_(5.0)
        y.sum().backward()
        return [x.grad]

    assert_as_eager(scenario, backend)
