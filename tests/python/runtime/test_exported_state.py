"""A program cannot change Python objects, so `export` refuses a call that relies on that."""

import types

import paddle
import pytest
from paddle import nn

import paddlefx
from harness.training_parity import assert_same

X = paddle.to_tensor([1.0, 2.0])


class Stateful(nn.Layer):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", paddle.zeros([2]))
        self.step, self.last, self.count, self.history = step, None, 0, []
        self.box = types.SimpleNamespace(pair=(paddle.zeros([2]), 0))

    def forward(self, x):
        return self.step(self, x)


def rebound(self, x):
    self.total = self.total + x
    return self.total * 1


def nested(self, x):
    self.box.pair = self.box.pair[0] + 1, 0
    return x * self.box.pair[0]


def at_first_none(self, x):
    self.last = x * 1 if self.last is None else self.last * 1
    return self.last


def counted(self, x):
    self.count += 1
    return x * self.count


def appended(self, x):
    self.history.append(x)
    return paddle.concat(self.history)


@pytest.mark.parametrize(
    ("step", "place"),
    [
        (rebound, "total"),
        (nested, "box"),
        (at_first_none, "last"),
        (counted, "count"),
        (appended, "history"),
    ],
)
def test_state_that_the_next_call_reads_is_refused(step, place):
    with pytest.raises(paddlefx.PaddlefxError, match=f"this call changes .*{place}"):
        paddlefx.export(Stateful(step), X)


def in_place(self, x):
    self.count += 1
    return self.total.add_(x) * 1


def logged(self, x):
    self.total = x * 2
    self.history.append(self.total)
    return self.total + 1


def cached(self, x):
    if self.last is None:
        self.last = paddle.arange(x.shape[0], dtype="float32").sin()
    return x * self.last + paddle.to_tensor([[1.0] * 100]).sum()


@pytest.mark.parametrize(
    ("step", "example"), [(in_place, X), (logged, X), (cached, X), (cached, paddlefx.varying(X, 0))]
)
def test_other_changes_are_no_obstacle(step, example):
    layer = Stateful(step)
    program = paddlefx.export(layer, example)
    for _ in range(3):
        assert_same(program(X), layer(X))
