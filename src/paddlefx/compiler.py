"""Bases for back ends that are Python callables."""

import warnings
from collections.abc import Callable
from typing import Any

from paddlefx.frontend.fx.graph_layer import GraphLayer

__all__ = ["CompilerBase", "DummyCompiler"]


class CompilerBase:
    """Override `compile`, and pass an instance as `backend`.

    Args:
        allow_fallback: if `compile` raises, warn and run the graph as it is.
        full_graph: raise at a graph break.
        print_tabular_mode: print each graph in this mode of `Graph.print_tabular`.
    """

    def __init__(
        self,
        *,
        allow_fallback: bool = False,
        full_graph: bool = False,
        print_tabular_mode: str | None = None,
    ) -> None:
        self.allow_fallback = allow_fallback
        self.full_graph = full_graph
        self.print_tabular_mode = print_tabular_mode

    def __call__(self, gl: GraphLayer, example_inputs: list[Any]) -> Callable[..., Any]:
        if self.print_tabular_mode is not None:
            gl.graph.print_tabular(self.print_tabular_mode)
        try:
            return self.compile(gl, example_inputs)
        except Exception as error:
            if not self.allow_fallback:
                raise
            message = f"{type(self).__name__} failed with {error!r}; the graph runs as it is"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return gl

    def compile(self, gl: GraphLayer, example_inputs: list[Any]) -> Callable[..., Any]:
        """Return a function from the graph's inputs to a tuple of its results."""
        raise NotImplementedError(f"{type(self).__name__} must define compile")


class DummyCompiler(CompilerBase):
    """Runs each graph as it is."""

    def compile(self, gl: GraphLayer, example_inputs: list[Any]) -> Callable[..., Any]:
        return gl
