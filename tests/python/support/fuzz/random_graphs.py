"""Seeded random graphs on which to try passes, and a check that a pass keeps their results."""

import numpy as np

from paddlefx._runtime.pipelines import optimize
from paddlefx.lowering.reference import evaluate
from paddlefx.paddle_dialect import DType, Graph, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import leaves
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.ir.weights import Stored
from paddlefx.paddle_dialect.sizes.environment import hint_of


class Sample:
    """A graph with arrays for its inputs, and the dice with which `build` chooses its form."""

    def __init__(self, build, seed=0, dtype=DType.FLOAT64):
        self.graph, self.arrays, self.dtype = Graph(), [], dtype
        self.random = np.random.default_rng(seed)
        self._is_dynamic = seed % 2 == 1
        with self.graph.building():
            self.graph.set_outputs(list(leaves(build(self))))

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def coin(self):
        return self.pick(False, True)

    def size(self, low=1, high=5):
        return int(self.random.integers(low, high + 1))

    def free(self, low=2):
        """A batch or a length, which is symbolic under odd seeds."""
        return self.graph.sizes.dimension(self.size(low)) if self._is_dynamic else self.size(1)

    def given(self, array, shape=None):
        self.arrays.append(array)
        return self.graph.add_input(shape or array.shape, DType.of_numpy(array.dtype))

    def input(self, *shape):
        array = self.random.normal(size=[hint_of(size) for size in shape])
        return self.given(array.astype(self.dtype.numpy), shape)

    def stored(self, array):
        like = Tensor(array.shape, DType.of_numpy(array.dtype))
        return self.graph.add_parameter("w", Stored(array), like)

    def weight(self, *shape, low=-1.0):
        return self.stored(self.random.uniform(low, 1, shape).astype(self.dtype.numpy))

    def add(self, x, y):
        """In either order, perhaps with an inference dropout before it."""
        x = ops.dropout(x, is_test=True) if self.coin() else x
        return x + y if self.coin() else y + x

    def times(self, x, factor):
        spellings = (
            lambda: ops.scale(x, factor),
            lambda: x * factor,
            lambda: factor * x,
            lambda: x / (1 / factor),
        )
        return self.pick(*spellings)()

    def linear(self, x, width, needs_bias=False):
        product = x @ self.weight(x.shape[-1], width)
        if needs_bias or self.size() > 1:
            return self.add(product, self.weight(*self.pick((width,), (1, width))))
        return product

    def norm(self, x, epsilon=1e-3):
        scale, bias = (self.weight(x.shape[-1]) if self.size() > 1 else None for _ in range(2))
        return ops.layer_norm(x, scale, bias, epsilon, x.ndim - 1)


def labels(graph):
    return [node.label for node in graph.nodes()]


def assert_keeps_results(sample, passes, tolerance=1e-9):
    """Run the passes, check the graph that they leave, and return their statistics."""
    graph = sample.graph
    expected = evaluate(graph, sample.arrays)
    guards = graph.sizes.guards
    statistics = optimize(graph, passes)
    assert graph.sizes.guards == guards
    for got, wanted in zip(evaluate(rebuild(graph), sample.arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
    return statistics
