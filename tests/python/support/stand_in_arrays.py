"""An array library on the stand-in driver, with a stream of its own, as CuPy or PyTorch has.

It is a top-level module, because results go back through the `from_dlpack` of an array's package.
"""

import ctypes
import functools
import math

import numpy as np

from harness.stand_in_driver import Stream
from paddlefx.lowering.cuda.runtime import dlpack
from paddlefx.paddle_dialect import DType


class Array:
    """`view` is a NumPy view of device memory, which only work on the stream may touch."""

    driver = stream = None

    def __init__(self, view, owner=None):
        self.view, self.owner = view, owner

    def __getitem__(self, index):
        return Array(self.view[index], self)

    def fill(self, values):
        self.driver.stream(self.stream).add(lambda: np.copyto(self.view, values))
        return self

    def copy(self):
        return asarray(self.view)

    def get(self):
        self.driver.stream(self.stream).run()
        return self.view.copy()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        ours = self.driver.stream(self.stream)
        self.driver.stream(stream).add(functools.partial(ours.run, ours.queued))
        return self.view.__dlpack__()


def use(driver):
    Array.driver, Array.stream = driver, driver.new(Stream())


def _view(address, shape, dtype):
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


def asarray(values):
    address = Array.driver.allocate(values.nbytes)
    return Array(_view(address, values.shape, values.dtype)).fill(values)


def from_dlpack(foreign):
    assert foreign.__dlpack_device__() == (2, 0)
    capsule = foreign.__dlpack__(stream=Array.stream)
    address, shape, dtype, _ = dlpack.describe(capsule)
    return Array(_view(address, shape, DType(dtype).numpy), capsule)
