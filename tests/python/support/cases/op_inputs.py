"""Describes the inputs of a test case. A letter in a shape is a size that changes between calls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import paddle

SIZES = ({"n": 2, "h": 7, "w": 6}, {"n": 3, "h": 9, "w": 8}, {"n": 4, "h": 6, "w": 11})
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.5, 90.0, -110.0, 1e-20]


@dataclass(frozen=True)
class Input:
    shape: tuple
    draw: Callable
    dtype: str

    def make(self, sizes, rng):
        array = np.asarray(self.draw(rng, [sizes.get(size, size) for size in self.shape]))
        if self.dtype == "bfloat16":
            return paddle.to_tensor(array, "float32").astype("bfloat16")
        return paddle.to_tensor(array.astype(self.dtype))


def floats(*shape, dtype="float32"):
    return Input(shape, lambda rng, shape: rng.standard_normal(shape), dtype)


def doubles(*shape):
    return floats(*shape, dtype="float64")


def between(low, high, *shape):
    return Input(shape, lambda rng, shape: rng.uniform(low, high, shape), "float32")


def ints(low, high, *shape, dtype="int64"):
    return Input(shape, lambda rng, shape: rng.integers(low, high, shape), dtype)


def flags(*shape):
    return ints(0, 2, *shape, dtype="bool")


def edges(*shape, dtype="float32"):
    """Every awkward float, as far as there is room."""

    def draw(rng, shape):
        return rng.permutation(np.resize(EDGES, np.prod(shape))).reshape(shape)

    return Input(shape, draw, dtype)


def sprinkled(*shape, among=(np.nan, np.inf, -np.inf)):
    """Mostly ordinary floats, so that only some rows or windows hold an awkward one."""

    def draw(rng, shape):
        awkward = rng.random(shape) < 0.1
        return np.where(awkward, rng.choice(among, shape), rng.standard_normal(shape))

    return Input(shape, draw, "float32")


def exactly(values, dtype):
    return Input((), lambda rng, shape: np.array(values, dtype), dtype)
