"""What makes a compiled function trace again, and what does not."""

import gc
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import paddlefx
from paddlefx._paddle.executable import Executable

X = paddle.to_tensor([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


def whole(model):
    return paddlefx.compile(model, "paddle", full_graph=True)


def assert_close(got, expected):
    np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)


def traces_of(compiled, calls):
    before = paddlefx.stats().traces
    for args in calls:
        compiled(*args)
    return paddlefx.stats().traces - before


class Settings:
    gain = 2.0

    def apply(self, x, shift=1.0, *, power=1):
        return (x * self.gain + shift) ** power


class Slotted:
    __slots__ = ("sizes",)


def _set_in_list(world):
    world.slotted.sizes[1] = 2.5


CHANGES = {
    "class attribute": lambda w, patch: patch.setattr(Settings, "gain", 3.0),
    "attribute hiding the class's": lambda w, patch: setattr(w.settings, "gain", 5.0),
    "method": lambda w, patch: patch.setattr(Settings, "apply", lambda self, x: -x),
    "code": lambda w, patch: patch.setattr(
        Settings.apply, "__code__", (lambda self, x, shift=0, *, power=0: x * 7).__code__
    ),
    "default": lambda w, patch: patch.setattr(Settings.apply, "__defaults__", (4.0,)),
    "keyword default": lambda w, patch: patch.setitem(Settings.apply.__kwdefaults__, "power", 2),
    "list in a slot": lambda w, patch: _set_in_list(w),
    "new key": lambda w, patch: w.table.update(bias=9.0),
    "order of keys": lambda w, patch: w.table.update(a=w.table.pop("a")),
    "set": lambda w, patch: w.flags.add("double"),
    "array": lambda w, patch: w.array.fill(3),
    "paddle function": lambda w, patch: patch.setattr(F, "relu", F.sigmoid),
    "paddle layer": lambda w, patch: patch.setattr(nn.Identity, "forward", lambda self, x: x * 3),
    "forward of one layer": lambda w, patch: setattr(w.layer, "forward", paddle.tanh),
    "builtin": lambda w, patch: patch.setitem(globals(), "abs", lambda x: x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change, monkeypatch):
    world = types.SimpleNamespace(
        settings=Settings(),
        slotted=Slotted(),
        table={"a": 1.0, "b": 2.0},
        flags=set(),
        array=np.ones(3, "float32"),
        layer=nn.Identity(),
    )
    world.slotted.sizes = [1, 2]

    def function(x):
        x = world.settings.apply(x) * world.slotted.sizes[1] + world.table.get("bias", 0.0)
        for value in world.table.values():
            x = x * 0.5 + value
        x = x * 2 if "double" in world.flags else x
        return world.layer(F.relu(x) + abs(x - 3) * paddle.to_tensor(world.array))

    compiled = whole(function)
    before = compiled(X)
    assert traces_of(compiled, [(X,)]) == 0
    CHANGES[change](world, monkeypatch)
    assert not np.allclose(before, function(X))
    assert_close(compiled(X), function(X))


def test_containers_that_become_aliases():
    def function(first, second):
        first["n"] = 5
        return second["n"]

    compiled, shared = whole(function), {"n": 1}
    assert [compiled({"n": 1}, {"n": 1}), compiled(shared, shared)] == [1, 5]
    assert compiled({"n": 1}, {"n": 1}) == 1


def test_numbers_of_other_classes_and_devices():
    class Rate(float):
        pass

    compiled = whole(lambda x, rate: x.narrow(1, 0, 2) * rate + paddle.ones([2], device=x.device))
    for rate in (2.0, 3.0, 4.0):
        assert_close(compiled(X, Rate(rate)), X[:, :2] * rate + 1)


def test_counters_and_logs_stop_tracing():
    state = types.SimpleNamespace(step=0, rate=1.0, log=[])

    def function(x):
        state.step += 1
        state.rate *= 0.99
        state.log.append(f"step {state.step} of {len(state.log)}")
        return x * state.rate + state.step if state.step % 2 else x

    compiled = whole(function)
    assert traces_of(compiled, [(X,)] * 60) <= 4
    assert_close(compiled(X), X * 0.99**61 + 61)
    assert state.log == [f"step {step + 1} of {step}" for step in range(61)]


def test_one_graph_is_compiled_once():
    layer, log = nn.Linear(3, 2), []

    def function(x, verbose):
        if verbose:
            log.append("ran")
        return layer(x)

    with mock.patch("paddlefx._api.compile.Executable", wraps=Executable) as executable:
        assert traces_of(whole(function), [(X, False), (X, True)]) == 2
    assert executable.call_count == 1 and log == ["ran"]


def test_unused_arguments_are_not_guarded():
    compiled = whole(lambda x, tag: (x + 1, tag))
    tags = ["a", 1, None, object(), [2]]
    assert traces_of(compiled, [(X, tag) for tag in tags]) == 1
    assert all(compiled(X, tag)[1] is tag for tag in tags)


def test_new_shapes_stop_tracing():
    layer = nn.Sequential(nn.Conv2D(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten())
    compiled = whole(layer)
    images = [paddle.randn([1 + n % 3, 3, 8 + n, 20 - n]) for n in range(8)]
    assert traces_of(compiled, [(image,) for image in images]) == 2
    assert_close(compiled(images[5]), layer(images[5]))


def test_a_cache_that_grows_in_an_attribute_stops_tracing():
    class Attention(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", X * 2)

        def forward(self, x):
            self.cache = paddle.concat([self.cache, x])
            return F.softmax(x @ self.cache.T)

    compiled, eager = whole(Attention()), Attention()
    before = paddlefx.stats().traces
    for _ in range(8):
        assert_close(compiled(X), eager(X))
    assert paddlefx.stats().traces - before <= 3


@pytest.mark.parametrize("full_graph", [False, True])
def test_one_warning_names_the_changing_value(full_graph):
    compiled = paddlefx.compile(
        lambda x, repeats: x + len([0] * repeats), "paddle", full_graph=full_graph
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for repeats in range(40):
            assert_close(compiled(X, repeats), X + repeats)
    assert len(caught) == 1 and "repeats" in str(caught[0].message)


def test_the_cache_holds_no_model():
    compiled = whole(lambda model, x: model(x))
    for _ in range(5):
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3))
        assert_close(compiled(model, X), model(X))
        references = [weakref.ref(model), weakref.ref(model[0].weight)]
        del model
        gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert traces_of(compiled, [(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3)), X)]) == 0


def test_a_parameter_changes_its_dtype():
    layer = nn.Linear(3, 2)
    compiled = whole(lambda x: layer(x.astype(layer.weight.dtype)))
    compiled(X)
    layer.to(dtype="float64")
    assert compiled(X).dtype == paddle.float64


def test_a_fault_in_the_tracer_warns_once_and_repeats_nothing():
    log = []

    def function(x):
        log.append("once")
        return x + 1

    with mock.patch(
        "paddlefx.frontend.tracer.cache.segments.Reconstruction", side_effect=KeyError("bug")
    ):
        compiled = paddlefx.compile(function)
        with pytest.warns(RuntimeWarning, match="the tracer failed") as caught:
            compiled(X)
            assert_close(compiled(X), X + 1)
        assert len(caught) == 1 and log == ["once", "once"]
        with pytest.raises(paddlefx.PaddlefxError, match="the tracer failed"):
            whole(function)(X)
