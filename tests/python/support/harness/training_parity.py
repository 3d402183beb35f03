"""Runs a scenario eagerly and compiled, and compares all that it observed."""

import functools

import numpy as np
import paddle

import paddlefx


def assert_same(got, expected, where="result"):
    if isinstance(expected, dict):
        assert list(got) == list(expected), where
        got, expected = list(got.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for position, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, f"{where}[{position}]")
    elif isinstance(expected, paddle.Tensor | np.ndarray | float):
        assert got is not None, where
        np.testing.assert_allclose(np.array(got), np.array(expected), 2e-4, 2e-5, err_msg=where)
    else:
        assert got is expected or got == expected, where


def observe(scenario, wrap):
    paddle.seed(0)
    np.random.seed(0)
    return scenario(wrap)


def assert_as_eager(scenario, backend="native", full_graph=True):
    """A scenario takes what to wrap a function or a layer in, and returns what it saw."""
    expected = observe(scenario, lambda fn: fn)
    runs = paddlefx.stats().graph_runs
    wrap = functools.partial(paddlefx.compile, backend=backend, full_graph=full_graph)
    assert_same(observe(scenario, wrap), expected)
    assert paddlefx.stats().graph_runs > runs
