"""`check=True` compares every call with Paddle's own kernels."""

import functools

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import paddlefx
from cases.training_cases import conv_net, gradients, leaf, rand
from harness.training_parity import assert_same, observe
from paddlefx.lowering.registry import backend_named
from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.patterns import op, rule, v


@rule(op.relu(op.tanh(v.x)))
def relu_dropped(x):
    return ops.tanh(x)


def model():
    layers = [nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3), nn.Tanh(), nn.ReLU(), nn.Linear(3, 3)]
    return nn.Sequential(*zip(["a", "b", "c", "d", "culprit", "f"], layers, strict=True)).eval()


@paddle.no_grad()
@pytest.mark.parametrize("backend", ["native", "paddle"])
def test_it_names_the_first_layer_that_differs(backend):
    fast = paddlefx.compile(model(), backend, passes=[relu_dropped], check=True)
    with pytest.raises(paddlefx.MismatchError, match="first at relu in the layer 'culprit'"):
        fast(rand(9, 3))


def test_every_call_is_checked_before_anything_is_written(monkeypatch):
    monkeypatch.setenv("PADDLEFX_CHECK", "1")
    fast = paddlefx.compile(lambda x, sum: sum.add_(F.relu(x.tanh())), passes=[relu_dropped])
    total = paddle.zeros([2])
    fast(paddle.ones([2]), total)
    with pytest.raises(paddlefx.MismatchError, match=r"test_checking_mode\.py"):
        fast(-paddle.ones([2]), total)
    assert_same(total, paddle.ones([2]).tanh())


def test_a_fault_in_a_backward_graph(monkeypatch):
    backend = type(backend_named("reference"))
    compile = backend.compile

    def faulty(node, arguments):
        return [ops.sin(**arguments)] if node.op is ops.cos else node.apply(arguments)

    monkeypatch.setattr(backend, "compile", lambda s, g, o: compile(s, rebuild(g, faulty), o))
    y = paddlefx.compile(lambda x: x.sin(), "reference", check=True)(leaf(3))
    with pytest.raises(paddlefx.MismatchError, match=r"gradient differs.*first at cos"):
        y.backward()


def test_right_code_runs_as_it_does_unchecked():
    def scenario(wrap):
        net, found = nn.Sequential(conv_net(), nn.Dropout()), []
        fast = wrap(net)
        for batch in (4, 5, 6):
            net.training = batch < 6
            fast(rand(batch, 2, 4, 4)).square().sum().backward()
            found += gradients(net)
        with paddle.no_grad():
            return found, wrap(net.eval())(rand(2, 2, 4, 4)), paddle.rand([2])

    checked = functools.partial(paddlefx.compile, full_graph=True, check=True)
    assert_same(observe(scenario, checked), observe(scenario, lambda net: net))
