"""Whatever is done to a function or a layer can be done to a compiled one."""

import copy
import functools
import gc
import inspect
import pickle
import weakref

import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import paddlefx
from harness.training_parity import assert_as_eager, assert_same

pytestmark = pytest.mark.filterwarnings("error:paddlefx")

X = paddle.to_tensor([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])
COPIERS = [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))]


def compiled(model):
    return paddlefx.compile(model, full_graph=True)


def compiled_result(call, *args):
    runs = paddlefx.stats().graph_runs
    result = call(*args)
    assert paddlefx.stats().graph_runs > runs
    return result


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return self.fc(x).tanh()


class Branching(Net):
    def forward(self, x):
        y = super().forward(x)
        if x.sum() > 0:
            y = y * 2
        return y


class Decorated(Net):
    @paddlefx.compile
    def forward(self, x):
        return self.fc(x) * 3


class Static(Net):
    @paddle.jit.to_static(input_spec=[InputSpec([None, 3])], full_graph=True)
    def forward(self, x):
        return self.fc(x) * 3


class Scale:
    def __init__(self):
        self.factor = 2.0

    def __call__(self, x):
        return x * self.factor


def double(x, factor=2):
    return x * factor


@paddlefx.compile
def triple(x):
    return x * 3


@pytest.mark.parametrize("copier", [copy.copy, *COPIERS])
def test_a_copied_function_is_still_compiled(copier):
    assert copier(triple) is triple
    for function in double, functools.partial(double, factor=5), Scale():
        assert_same(compiled_result(copier(compiled(function)), X), function(X))


def test_a_function_looks_like_the_original():
    fast = compiled(double)
    assert inspect.isfunction(fast) and fast.__defaults__ == (2,)
    assert inspect.getfullargspec(fast) == inspect.getfullargspec(double)
    assert copy.deepcopy(fast) is fast and weakref.ref(fast)() is fast


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copied_callable_has_its_own_state(copier):
    scale = Scale()
    twin = copier(compiled(scale))
    scale.factor = 7.0
    assert_same(compiled_result(twin, X), X * 2)


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("part", ["layer", "sublayer", "forward", "decorator"])
def test_a_copied_layer_has_its_own_weights(part, copier):
    model = Decorated() if part == "decorator" else Net()
    if part == "layer":
        model = compiled(model)
    elif part == "sublayer":
        model.fc = compiled(model.fc)
    elif part == "forward":
        model.forward = compiled(model.forward)
    before, twin = model(X), copier(model)
    model.fc.weight.set_value(model.fc.weight * 0)
    assert_same(compiled_result(twin, X), before)


def test_a_shallow_copy_shares_weights_but_not_attributes():
    fast = compiled(Net())
    twin = copy.copy(fast)
    twin.training = False
    assert fast.training and twin.fc is fast.fc
    assert_same(compiled_result(twin, X), fast(X))


def test_an_encoder_clones_a_compiled_layer():
    def scenario(wrap):
        encoder = nn.TransformerEncoder(wrap(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)), 2)
        return encoder(paddle.rand([1, 3, 8])), list(encoder.state_dict())

    assert_as_eager(scenario, "paddle")
    compiled_result(type(compiled(Net()))(), X)


def test_each_hook_is_given_the_layer_that_it_was_put_on():
    net, seen = Net(), []
    fast = compiled(net)
    net.register_forward_pre_hook(lambda layer, _: seen.append(layer))
    fast.register_forward_pre_hook(lambda layer, _: seen.append(layer))
    handle = fast.register_forward_post_hook(lambda layer, _, y: seen.append(layer) or y * 0)
    assert not compiled_result(fast, X).any()
    assert list(map(id, seen)) == [id(net), id(fast), id(fast)]
    handle.remove()
    seen.clear()
    twin = copy.deepcopy(fast)
    assert twin(X).any() and seen[1] is twin


def test_weight_norm_finds_its_hook():
    fast = compiled(nn.Linear(3, 3))
    before = fast(X)
    nn.utils.weight_norm(fast)
    nn.utils.remove_weight_norm(fast)
    assert_same(fast(X), before)


def test_a_patch_may_call_the_forward_that_it_replaces():
    fast = compiled(Net())
    before, forward = fast(X), fast.forward
    fast.forward = lambda x: forward(x) + 1
    assert_same(compiled_result(fast, X), before + 1)


def with_compiled_forward():
    model = Branching()
    model.forward = paddlefx.compile(model.forward)
    return model


@pytest.mark.filterwarnings("ignore:What you save is a function")
@pytest.mark.parametrize(
    "make",
    [
        lambda: paddlefx.compile(Branching()),
        lambda: nn.Sequential(paddlefx.compile(Branching())),
        lambda: paddlefx.compile(double),
        lambda: triple,
        with_compiled_forward,
        Decorated,
    ],
)
def test_paddle_saves_it(make, tmp_path):
    model = make()
    expected = [model(X), model(-X)]
    paddle.jit.save(model, str(tmp_path / "model"), [InputSpec([None, 3])])
    loaded = paddle.jit.load(str(tmp_path / "model"))
    assert_same([loaded(X), loaded(-X), model(X), model(-X)], expected * 2)


def test_paddle_saves_it_with_the_specification_that_it_has(tmp_path):
    model = Static()
    paddle.jit.save(paddlefx.compile(model), str(tmp_path / "model"))
    assert_same(paddle.jit.load(str(tmp_path / "model"))(X), model.fc(X) * 3)


def test_a_wrapper_keeps_no_model_for_the_garbage_collector():
    gc.disable()
    try:
        fast = compiled(Net())
        weight = weakref.ref(fast.fc.weight)
        del fast
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("trace", [paddlefx.symbolic_trace, paddle.jit.to_static])
def test_another_tracer_sees_the_users_own_code(trace):
    model = nn.Sequential(compiled(Net()), Decorated())
    expected = model(X)
    assert_same(trace(model)(X), expected)
