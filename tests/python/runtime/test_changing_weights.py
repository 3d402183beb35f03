"""One element of a large weight changes, which no sample of its bytes would notice."""

import ctypes
import gc
import weakref

import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx
from paddlefx._paddle import tensor_words
from paddlefx._paddle.watch import WeightWatch
from paddlefx.paddle_dialect.ir.weights import Live


def spiked(weight):
    array = weight.numpy()
    array.flat[array.size // 3 + 7] = 50.0
    return array


def step_of(optimizer_class, **options):
    def step(weight):
        optimizer = optimizer_class(5.0, parameters=[{"params": [weight]}], **options)
        (weight * paddle.to_tensor(spiked(weight) == 50.0, "float32")).sum().backward()
        optimizer.step()

    return step


def through_numpy(weight):
    np.from_dlpack(weight.detach())[...] = spiked(weight)
    paddlefx.refresh()


def copy_from(weight):
    source = paddle.to_tensor(spiked(weight))
    weight.get_tensor()._copy_from(source.get_tensor(), paddle.CPUPlace())


def without_gradients(change):
    return paddle.no_grad()(change)


CHANGES = {
    "set_value": lambda w: w.set_value(spiked(w)),
    "set_value on an alias": lambda w: w.detach().set_value(spiked(w)),
    "copy_": lambda w: w.copy_(paddle.to_tensor(spiked(w)), True),
    "copy_ on data": lambda w: w.data.copy_(paddle.to_tensor(spiked(w)), True),
    "assign an array": without_gradients(lambda w: paddle.assign(spiked(w), w)),
    "assign a tensor": without_gradients(lambda w: paddle.assign(paddle.to_tensor(spiked(w)), w)),
    "the dense tensor": lambda w: w.get_tensor().set(spiked(w), paddle.CPUPlace()),
    "_copy_from": copy_from,
    "data": lambda w: setattr(w, "data", paddle.to_tensor(spiked(w))),
    "a view": without_gradients(lambda w: w[5, 3].fill_(9.0)),
    "an alias": lambda w: w.detach()[5, 3].fill_(9.0),
    "SGD": step_of(paddle.optimizer.SGD),
    "RMSProp": step_of(paddle.optimizer.RMSProp),
    "AdamW": step_of(paddle.optimizer.AdamW, weight_decay=0.0),
    "raw memory, then refresh": through_numpy,
    "all of the raw memory": lambda w: np.from_dlpack(w.detach()).fill(0.01),
}


def block():
    model = nn.Sequential(nn.Conv2D(32, 32, 3), nn.BatchNorm2D(32))
    model.eval()
    return model


@pytest.mark.parametrize("backend", ["native", "reference", "paddle"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_folded_weight_follows_the_original(change, backend):
    model, x = block(), paddle.randn([1, 32, 5, 5])
    compiled = paddle.no_grad()(paddlefx.compile(model, backend=backend, full_graph=True).forward)
    before, traces = compiled(x), paddlefx.stats().traces
    CHANGES[change](model[0].weight)
    assert not np.allclose(before, model(x).numpy(), atol=1e-2)
    np.testing.assert_allclose(compiled(x), model(x).numpy(), rtol=1e-4, atol=1e-4)
    assert paddlefx.stats().traces == traces


def test_a_model_that_changes_its_dtype_is_traced_again():
    model, ids = nn.Embedding(5, 3), paddle.to_tensor([1, 4])
    compiled = paddlefx.compile(model, full_graph=True)
    with paddle.no_grad():
        compiled(ids)
        model.to(dtype="float64")
        np.testing.assert_array_equal(compiled(ids).numpy(), model(ids).numpy(), strict=True)


def test_a_compiled_function_keeps_no_weight_alive():
    compiled, model = paddlefx.compile(lambda layer, x: layer(x), full_graph=True), block()
    with paddle.no_grad():
        compiled(model, paddle.randn([1, 32, 5, 5]))
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None


WRITES = {
    "in_place": lambda weight: weight[1001:1002].scale_(2.0),
    "moved": lambda weight: setattr(weight, "data", paddle.ones([4096])),
    "shared": lambda weight: paddle.ones([4096])._share_buffer_to(weight),
    "raw": lambda weight: ctypes.memset(weight.data_ptr(), 1, 4 * 4096),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("knows_the_layout", [True, False])
def test_a_write_is_noticed_with_and_without_paddles_layout(write, knows_the_layout, monkeypatch):
    assert tensor_words._offsets_are_right()
    monkeypatch.setattr(tensor_words, "_offsets_are_right", lambda: knows_the_layout)
    weight, reloads = paddle.ones([4096]), []
    watch = WeightWatch([Live(weight)], lambda: reloads.append(1))
    watch.catch_up()
    assert not reloads
    WRITES[write](weight)
    watch.catch_up()
    watch.catch_up()
    assert len(reloads) == 1


def test_a_write_during_a_reload_is_not_lost():
    weight, reloads = paddle.zeros([4096]), []

    def reload():
        reloads.append(weight.max().item())
        if len(reloads) == 1:  # as another thread might, once the weight has been read
            weight.get_tensor().set(spiked(weight), paddle.CPUPlace())

    watch = WeightWatch([Live(weight)], reload)
    paddlefx.refresh()
    for _ in range(3):
        watch.catch_up()
    assert reloads == [0, 50]
