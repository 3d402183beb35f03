"""Every way to change a model is noticed, although its guards are skipped while it is unchanged."""

import collections
import gc
import weakref

import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx
from paddlefx.frontend.tracer.guards import footprints


class Doubling(nn.ReLU):
    def forward(self, x):
        return x * 2


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
        self.scale = 2.5
        self.shifts = [0.5, 1.5]
        self.nested = ({"power": 2}, [[3.0]])
        self.order = collections.OrderedDict(first=2.0, second=3.0)
        self.unregistered = [nn.Tanh()]
        self.table = np.array([1.0, 2.0])

    def forward(self, x):
        x = self.unregistered[0](self.steps(x)) * self.scale * float(self.table[0])
        for number in (*self.shifts, *self.order.values()):
            x = x * number + 1
        return x ** self.nested[0]["power"] + self.nested[1][0][0]


def replace_twice(block):
    """The second float is likely to lie where the original did."""
    block.shifts[0] = None
    block.shifts[0] = float("7.5")


CHANGES = {
    "attribute": lambda block: setattr(block, "scale", 3.0),
    "behind_setattr": lambda block: object.__setattr__(block, "scale", 3.0),
    "whole_dict": lambda block: object.__setattr__(block, "__dict__", vars(block) | {"scale": 3.0}),
    "class": lambda block: object.__setattr__(block.steps[1], "__class__", Doubling),
    "method": lambda block: setattr(block.steps[1], "forward", paddle.sin),
    "hook": lambda block: block.steps[1].register_forward_post_hook(lambda _, x, y: y + 1),
    "sublayer": lambda block: block.steps.add_sublayer("3", Doubling()),
    "parameter": lambda block: setattr(block.steps[0], "weight", nn.Linear(4, 4).weight),
    "list_item": lambda block: block.shifts.__setitem__(1, 2.5),
    "list_item_twice": replace_twice,
    "list_length": lambda block: block.shifts.pop(),
    "list_order": lambda block: block.shifts.reverse(),
    "layer_in_list": lambda block: block.unregistered.__setitem__(0, nn.Sigmoid()),
    "dict_in_tuple": lambda block: block.nested[0].update(power=3),
    "list_in_list": lambda block: block.nested[1][0].insert(0, 9.0),
    "dict_order": lambda block: block.order.move_to_end("first"),
    "array": lambda block: block.table.fill(5),
}


@pytest.fixture
def model():
    model = nn.Sequential(Block(), nn.Linear(4, 2))
    model[0].shifts[0] = float("0.5")
    with paddle.no_grad():
        yield model


def assert_agree(compiled, model):
    x = paddle.linspace(-1, 1, 4)
    np.testing.assert_allclose(compiled(x).numpy(), model(x).numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(model, change):
    compiled = paddlefx.compile(model, backend="reference", full_graph=change != "array")
    for _ in range(3):
        assert_agree(compiled, model)
    CHANGES[change](model[0])
    assert_agree(compiled, model)


@pytest.mark.skipif(not footprints.ARE_SOUND, reason="this Python always runs the guards")
def test_guards_run_only_after_a_change(model, monkeypatch):
    checks, original = [], footprints.LayerGuards.__init__

    def counting(self, check, watch_words):
        original(self, lambda layer: checks.append(1) or check(layer), watch_words)

    def checks_in(calls, before_each=lambda: None):
        checks.clear()
        for _ in range(calls):
            before_each()
            compiled(paddle.ones([4]))
        return len(checks)

    monkeypatch.setattr(footprints.LayerGuards, "__init__", counting)
    compiled = paddlefx.compile(model, backend="reference", full_graph=True)
    assert checks_in(1) > 0 and checks_in(20) == 0
    model[0].unrelated = 1
    assert checks_in(1) > 0 and checks_in(20) == 0
    # Taking a footprint costs a second check, which soon becomes rare.
    assert 100 < checks_in(100, lambda: setattr(model[0], "unrelated", object())) < 110


def test_a_footprint_keeps_nothing_alive():
    compiled, model = paddlefx.compile(lambda layer, x: layer(x), backend="reference"), Block()
    compiled(model, paddle.ones([4]))
    parts = weakref.WeakSet([model, model.steps, model.unregistered[0]])
    del model
    gc.collect()
    assert not parts
