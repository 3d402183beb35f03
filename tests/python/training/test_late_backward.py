"""A backward pass for which forward saved nothing, or which is itself differentiated."""

import gc
import weakref

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import paddlefx
from cases.training_cases import conv_net, gradients, leaf, mlp, rand
from harness.training_parity import assert_as_eager, assert_same
from paddlefx._paddle.autograd import Snapshots

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

each_backend = pytest.mark.parametrize("backend", ["native", "paddle"])


class Tied(nn.Linear):
    """Backward reads the weight itself, a view of it, and a value computed from it."""

    def forward(self, x):
        hidden = super().forward(x).tanh() @ self.weight.T
        return (hidden.sin() @ (self.weight * 2)).square()


@each_backend
@pytest.mark.parametrize(
    ("make", "shape"), [(mlp, (5, 3)), (conv_net, (4, 2, 4, 4)), (lambda: Tied(3, 3), (5, 3))]
)
def test_a_step_between_forward_and_backward_in_eval_mode(make, shape, backend):
    def scenario(wrap):
        model, found = make().eval(), []
        fast, optimizer = wrap(model), paddle.optimizer.SGD(0.1, parameters=model.parameters())
        for loss in [fast(rand(*shape)).square().mean() for _ in range(3)]:
            loss.backward()
            found.append(gradients(model))
            optimizer.step()
            optimizer.clear_grad()
        return found

    assert_as_eager(scenario, backend)


@each_backend
def test_each_call_keeps_the_weights_that_it_saw(backend):
    def scenario(wrap):
        model, losses = mlp().eval(), []
        fast = wrap(model)
        for _ in range(3):
            losses.append(fast(rand(5, 3)).square().mean())
            for parameter in model.parameters():
                parameter.set_value(parameter * 0.5 + 0.3)
        sum(losses).backward()
        return gradients(model)

    assert_as_eager(scenario, backend)


@pytest.mark.parametrize("which", ["weight", "bias", "input"])
def test_an_in_place_write_raises_only_if_backward_reads_the_tensor(which):
    def scenario(wrap):
        layer, x = nn.Linear(3, 3).eval(), rand(2, 3)
        loss = wrap(lambda x: (x @ layer.weight @ layer.weight + layer.bias).sin().sum())(x)
        with paddle.no_grad():
            getattr(layer, which, x).scale_(3.0, 1.0)
        try:
            loss.backward()
        except RuntimeError as error:
            return "modified by an inplace operation" in str(error)
        return gradients(layer)

    assert_as_eager(scenario)


@each_backend
def test_a_gradient_penalty_in_eval_mode(backend):
    def scenario(wrap):
        model, x = mlp().eval(), leaf(4, 3)
        (slope,) = paddle.grad(wrap(model)(x * 2).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return x.grad, gradients(model)

    assert_as_eager(scenario, backend)


@each_backend
def test_paddle_grad_twice_by_an_intermediate_value(backend):
    def function(x):
        hidden = x.tanh() * 2
        hidden.register_hook(lambda gradient: gradient * 3)
        y = F.sigmoid(hidden * x)[1:].exp()
        (slope,) = paddle.grad(y, hidden, create_graph=True)
        return slope, paddle.grad(slope.square().sum(), [hidden, y, x])

    def scenario(wrap):
        fast = wrap(function)
        return [fast(leaf(3)) for _ in range(2)]

    assert_as_eager(scenario, backend, full_graph=False)


def test_backward_reads_the_running_statistics_that_forward_read():
    """Eager code reads them as the later call left them, so the true gradient is the oracle."""
    norm, x = nn.BatchNorm1D(3).eval(), leaf(4, 3)
    norm(x).square().sum().backward()
    expected = x.grad.clone(), norm.weight.grad.clone()
    fast = paddlefx.compile(norm, full_graph=True)
    loss = fast(x).square().sum()
    fast.train()(rand(4, 3) * 9 + 4)
    assert_same(paddle.grad(loss, [x, norm.weight]), expected)


@each_backend
@pytest.mark.parametrize("shape", [(), (3,)])
def test_an_input_that_was_written_in_place_is_differentiated_twice(shape, backend):
    def scenario(wrap):
        x = paddle.full(shape, 0.4)
        x.stop_gradient = False
        hidden = x * 2
        wrap(lambda hidden: hidden.tanh_())(hidden)
        (slope,) = paddle.grad(hidden.square().sum(), x, create_graph=True)
        return hidden, slope, paddle.grad(slope.sum(), x)

    assert_as_eager(scenario, backend)


def test_the_copy_of_the_weights_is_shared_by_calls_and_freed_with_the_model(monkeypatch):
    copies, call = [], Snapshots.__call__
    monkeypatch.setattr(Snapshots, "__call__", lambda self: copies.append(call(self)) or copies[-1])
    fast = paddlefx.compile(mlp().eval(), full_graph=True)
    fast(rand(2, 3)), fast(rand(2, 3))
    assert copies[0][0] is copies[1][0]
    reference = weakref.ref(copies[0][0])
    copies.clear()
    gc.disable()
    try:
        del fast
        assert reference() is None
    finally:
        gc.enable()
