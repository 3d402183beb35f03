"""A `DataLoader`'s batches, which a CUDA build of Paddle keeps in pinned host memory.

A CPU build has no such place, so one is imitated, and the CPU is taken for the current GPU.
"""

import types

import paddle
import pytest
from paddle.base import core

import paddlefx
from cases.fused_cases import assert_close
from paddlefx._paddle import executable
from paddlefx.frontend.tracer.tensors import guards
from paddlefx.lowering.paddle.tensors import cpu_place, place_among


class PinnedPlace(types.SimpleNamespace):
    def __getattr__(self, name):
        if not name.startswith("is_"):
            raise AttributeError(name)
        return lambda: name == "is_cuda_pinned_place"

    def _equals(self, other):
        return isinstance(other, PinnedPlace)


@pytest.fixture
def moved():
    return []


@pytest.fixture
def batch(monkeypatch, moved):
    batch, place = paddle.randn([3, 4]), paddle.Tensor.place
    pinned = property(lambda x: PinnedPlace() if x is batch else place.__get__(x))
    monkeypatch.setattr(paddle.Tensor, "place", pinned)
    monkeypatch.setattr(paddle.Tensor, "cuda", lambda x, device: moved.append(x) or x.clone())
    monkeypatch.setattr(core, "CUDAPlace", lambda device: paddle.CPUPlace())
    monkeypatch.setattr(core, "get_cuda_current_device_id", lambda: 0, raising=False)
    monkeypatch.setattr(executable, "HAS_PINNED_MEMORY", True)
    monkeypatch.setattr(guards, "_HAS_ONE_DEVICE", False)
    return batch


def test_a_graph_on_a_pinned_batch_is_for_the_gpu(batch):
    assert place_among([batch])._equals(cpu_place())


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_pinned_batch_meets_the_gpus_weights_in_one_graph(batch, moved, is_exported):
    layer = paddle.nn.Linear(4, 2)
    if is_exported:
        fast = paddlefx.export(layer, paddle.randn([3, 4]))
    else:
        fast = paddlefx.compile(layer, "paddle", full_graph=True)
    with paddle.no_grad():
        assert_close([fast(batch)], [layer(batch)])
    assert [x is batch for x in moved] == [True]
