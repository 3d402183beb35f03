"""Whatever writes to a weight, and however little, the next call sees it."""

import copy
import errno
import mmap
import multiprocessing
import random
import threading
import types
import weakref

import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx
from cases.writes import WRITES, memory_of
from paddlefx._paddle.watch import device, host, tensor
from paddlefx.lowering.host import page_watch
from paddlefx.lowering.host.checksums import PortableChecksums
from paddlefx.lowering.llvm.words import watch_words
from paddlefx.lowering.paddle import internals

BACKENDS = ["native", "reference", "paddle"]
needs_page_watch = pytest.mark.skipif(
    page_watch.obstacle() is not None, reason="this system has no page watch"
)


@pytest.fixture(params=["pages", "checksum", "no llvmlite", "neither", "as on a device"])
def watch(request, monkeypatch):
    if request.param in ("checksum", "neither"):
        monkeypatch.setenv("PADDLEFX_PAGE_WATCH", "0")
    if request.param in ("no llvmlite", "neither"):
        monkeypatch.setattr(host, "host_checksums", PortableChecksums)
    if request.param == "as on a device":
        monkeypatch.setattr(
            tensor.TensorMonitor, "_new_seal", lambda self: device.DeviceSeal(self._weight.tensor)
        )


@pytest.fixture(autouse=True)
def _inference():
    with paddle.no_grad():
        yield


class Net(nn.Layer):
    """Has weights that are folded, packed, and read in place, of many pages and of a few bytes."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(33, 61, 3), nn.BatchNorm2D(61)
        self.wide, self.narrow = nn.Linear(61, 301), nn.Linear(301, 5)
        self.eval()

    def forward(self, x):
        features = self.norm(self.conv(x))
        hidden = self.wide(features.mean([2, 3]))
        return features, hidden, self.narrow(hidden)


def image(batch=1):
    return paddle.randn([batch, 33, 4, 4])


def assert_agree(compiled, model, x, note=""):
    for got, expected in zip(compiled(x), model(x), strict=True):
        expected = expected.numpy()
        slack = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(got.numpy(), expected, rtol=1e-4, atol=slack, err_msg=note)


def spiked(tensor, place, by=50.0):
    array = tensor.numpy()
    array.flat[place] += by
    return array


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("route", WRITES)
def test_a_write_to_one_element_of_a_folded_weight(route, backend):
    model, x = Net(), image()
    compiled = paddlefx.compile(model, backend=backend, full_graph=True)
    before, _, _ = compiled(x)
    traces = paddlefx.stats().traces
    WRITES[route](model.conv.weight, spiked(model.conv.weight, 9007))
    assert not np.allclose(before, model(x)[0].numpy(), atol=1e-2)
    assert_agree(compiled, model, x)
    assert paddlefx.stats().traces == traces


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_writes_to_weights_and_inputs_between_calls(watch, backend):
    model, inputs = Net(), [image(1), image(3)]
    graphs = [paddlefx.compile(model, backend=backend, full_graph=True) for _ in inputs]
    targets, earlier = [*model.parameters(), *inputs], {}
    for step in range(120):
        done = []
        for _ in range(random.randrange(3)):
            number, route = random.randrange(len(targets)), random.choice(list(WRITES))
            target = targets[number]
            size = int(target.size)
            place = random.choice([0, size - 1, random.randrange(size)])
            new = spiked(target, place, random.uniform(0.5, 1))
            # To restore a value is a change too, for a graph that has seen the one between.
            new = earlier.get(number, new) if random.random() < 0.3 else new
            earlier[number] = target.numpy()
            WRITES[route](target, new)
            np.testing.assert_allclose(target.numpy(), new, atol=1e-5, err_msg=route)
            done.append(f"{route} to tensor {number}")
        if random.random() < 0.03:
            paddlefx.refresh()
        chosen = random.randrange(len(graphs))
        assert_agree(graphs[chosen], model, inputs[chosen], f"step {step}: {done}")


@pytest.mark.parametrize("name", ["SGD", "RMSProp", "AdamW"])
def test_evaluation_follows_training(name):
    model, x = Net(), image(2)
    compiled = paddlefx.compile(model, full_graph=True)
    optimizer = getattr(paddle.optimizer, name)(0.01, parameters=model.parameters())
    for _ in range(2):
        assert_agree(compiled, model, x)
        model.train()
        with paddle.enable_grad():
            model(x)[2].square().mean().backward()
        optimizer.step()
        model.eval()
    assert_agree(compiled, model, x)


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("kind", ["shared", "file", "private view of a file"])
def test_a_write_by_another_process(kind, watch, tmp_path):
    model, x, path = Net(), image(), tmp_path / "weight"
    values = model.conv.weight.numpy()
    values.tofile(path)
    if kind == "shared":
        written = memory = np.ndarray(values.shape, "float32", mmap.mmap(-1, values.nbytes))
        memory[...] = values
    else:
        written = np.memmap(path, "float32", "r+", shape=values.shape)
        memory = np.memmap(path, "float32", "r+" if kind == "file" else "c", shape=values.shape)
    paddle.from_dlpack(memory)._share_underline_tensor_to(model.conv.weight)
    compiled = paddlefx.compile(model, full_graph=True)
    assert_agree(compiled, model, x)
    in_a_child(lambda: written[11].fill(2.0))
    assert model.conv.weight.max().item() == 2
    assert_agree(compiled, model, x)


@pytest.mark.parametrize("writes_first", [True, False])
def test_a_forked_child_watches_its_own_memory(writes_first):
    model, x = Net(), image()
    compiled, memory = paddlefx.compile(model, full_graph=True), memory_of(model.conv.weight)
    compiled(x)
    if writes_first:
        memory[9] = 3

    def child():
        for row in 11, 12:
            assert_agree(compiled, model, x)
            memory[row] = 2
        assert_agree(compiled, model, x)
        assert bool(page_watch._ranges) == (page_watch.obstacle() is None)

    in_a_child(child)
    assert_agree(compiled, model, x)
    memory[13] = 4
    assert_agree(compiled, model, x)


def test_weights_of_two_models_that_share_memory(watch):
    models, x = [Net(), Net()], image()
    models[0].conv.weight._share_buffer_to(models[1].conv.weight)
    pairs = [(paddlefx.compile(model, full_graph=True), model) for model in models]
    for row in 10, 11, 12:
        for compiled, model in pairs:
            assert_agree(compiled, model, x)
        memory_of(models[0].conv.weight)[row] = 1
        pairs.reverse()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("width", [32, 640])
def test_a_weight_that_is_read_through_other_strides(width, backend):
    layer, x = nn.Linear(width, width), paddle.randn([2, width])
    compiled = paddlefx.compile(lambda x: [layer(x)], backend=backend, full_graph=True)
    compiled(x)
    memory = memory_of(layer.weight)
    layer.weight.data = layer.weight.T
    for _ in range(2):
        assert_agree(compiled, lambda x: [layer(x)], x)
        memory[3, 5] += 9


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8", "bool", "float64"])
@pytest.mark.parametrize("shape", [[], [3], [0, 2], [1000, 33]])
def test_weights_of_any_type_and_size(dtype, shape, watch):
    layer = nn.Layer()
    layer.register_buffer("table", paddle.zeros(shape, dtype))
    compiled = paddlefx.compile(lambda x: x + layer.table.astype("float32"), full_graph=True)
    for value in 0, 1, 0:
        layer.table.copy_(paddle.full(shape, value, dtype), True)
        np.testing.assert_array_equal(compiled(paddle.zeros(shape)), np.full(shape, value))


@pytest.mark.parametrize("has_views", [True, False])
def test_checksums_on_a_device_in_many_batches(has_views, monkeypatch):
    monkeypatch.setattr(device, "_BATCH", 512)
    tensors = [paddle.randn(shape) for shape in ([3], [100, 33], [], [64])]
    paddle.set_flags({"FLAGS_use_stride_kernel": has_views})
    try:
        seals = list(map(device.DeviceSeal, tensors))
        assert all(seal.copy()[1] for seal in seals)
        holds = device.DeviceSeal.joint_test(seals)
        for memory in map(memory_of, tensors):
            assert holds()
            memory.flat[-1] *= -1
            assert not holds()
            memory.flat[-1] *= -1
    finally:
        paddle.set_flags({"FLAGS_use_stride_kernel": True})


def test_a_weight_that_another_thread_keeps_changing(watch):
    """It goes to and fro between two values, so a copy may be made between two equal checksums."""
    model, x = Net(), image()
    compiled, memory = paddlefx.compile(model, full_graph=True), memory_of(model.conv.weight)
    twin, original = copy.deepcopy(model), memory.copy()

    def disturb(stop):
        while not stop.is_set():
            memory[...] = -original
            memory[...] = original

    for _ in range(5):
        stop = threading.Event()
        thread = threading.Thread(target=disturb, args=(stop,))
        thread.start()
        for _ in range(2):
            compiled(x)
        stop.set()
        thread.join()
        assert_agree(compiled, twin, x)


def test_a_model_that_changes_its_dtype_is_traced_again():
    model, ids = nn.Embedding(5, 3), paddle.to_tensor([1, 4])
    compiled = paddlefx.compile(model, full_graph=True)
    compiled(ids)
    model.to(dtype="float64")
    np.testing.assert_array_equal(compiled(ids).numpy(), model(ids).numpy(), strict=True)


def test_a_weight_that_shrinks_where_it_lies_is_traced_again():
    layer, x = nn.Linear(4, 16, bias_attr=False), paddle.randn([2, 4])
    compiled = paddlefx.compile(layer, full_graph=True)
    compiled(x)
    layer.weight.get_tensor().set(np.ones([4, 2], "float32"), paddle.CPUPlace())
    np.testing.assert_allclose(compiled(x), layer(x), rtol=1e-5)


@needs_page_watch
def test_explain_names_the_watch(monkeypatch):
    assert "found by:\n  page watch" in repr(paddlefx.explain(Net(), image()))
    monkeypatch.setenv("PADDLEFX_PAGE_WATCH", "0")
    assert "checksum (PADDLEFX_PAGE_WATCH is 0)" in repr(paddlefx.explain(Net(), image()))


@needs_page_watch
def test_a_refused_system_call_leaves_the_checksum(monkeypatch):
    def refuse():
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(page_watch, "_descriptors", None)
    monkeypatch.setattr(page_watch, "_Descriptors", refuse)
    model, x = Net(), image()
    compiled = paddlefx.compile(model, full_graph=True)
    compiled(x)
    memory_of(model.conv.weight)[11] = 2
    assert_agree(compiled, model, x)
    assert "checksum (userfaultfd is not available: Operation" in repr(paddlefx.explain(model, x))


@needs_page_watch
@pytest.mark.parametrize("is_registered", [False, True])
def test_a_weight_that_cuda_has_registered_uses_the_checksum(is_registered, monkeypatch):
    model = Net()
    middle = model.conv.weight.data_ptr() + 3 * page_watch.PAGE

    def get_attribute(result, attribute, address):
        return 0 if is_registered and 0 <= address.value - middle < page_watch.PAGE else 1

    driver = types.SimpleNamespace(cuPointerGetAttribute=get_attribute)
    monkeypatch.setattr(page_watch, "_loaded_cuda", lambda: driver)
    assert ("a device may write" in repr(paddlefx.explain(model, image()))) == is_registered


@needs_page_watch
def test_a_process_with_pinned_memory_uses_the_checksum(monkeypatch):
    assert not page_watch._has_pinned_pages()
    monkeypatch.setattr(page_watch, "_has_pinned_pages", lambda: True)
    assert "checksum where a device may write" in repr(paddlefx.explain(Net(), image()))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.reshape_([6, 4]),
        lambda x: x.transpose_([1, 0]),
        lambda x: x.cast_("int32"),
        lambda x: paddle.ones([4, 6])._share_buffer_to(x),
        lambda x: x._clear(),
    ],
)
def test_the_words_of_a_tensor_show_each_change_of_its_layout(change):
    tensor = paddle.ones([4, 6])
    reference = weakref.ref(tensor)
    words_hold = watch_words(internals.layout_words(reference))
    assert words_hold() and (tensor + 1).sum() == 48 and words_hold()
    change(tensor)
    assert not words_hold()
