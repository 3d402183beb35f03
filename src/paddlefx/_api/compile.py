"""`compile` and `disable`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, overload

from paddlefx._api.wrappers import Model, wrap
from paddlefx._paddle.executable import Executable, check_backend
from paddlefx._runtime.pipelines import Passes, resolve
from paddlefx.frontend.tracer import Cache, TraceOptions, run_eagerly
from paddlefx.lowering.llvm.words import pack_words, words_hold
from paddlefx.lowering.paddle import replay

Backend: TypeAlias = str | Callable[[Any, list[Any]], Callable[..., Any]]
"""A name, or a function from a GraphLayer and example inputs to what is to run."""


def _watch_words(words: Mapping[int, int]) -> Callable[[], bool]:
    return functools.partial(words_hold, pack_words(words))


def _cache_for_callable(backend: Callable[..., Any], full_graph: bool, passes: object) -> Cache:
    from paddlefx._api.callable_backend import CallableExecutable  # which imports the FX toolkit

    if passes is not None:
        raise ValueError(
            "a callable back end gets each graph as it was traced, and takes no passes"
        )
    full_graph = full_graph or getattr(backend, "full_graph", False)
    executable = functools.partial(CallableExecutable, backend=backend)
    return Cache(TraceOptions(executable, replay, _watch_words, full_graph))


def new_cache(
    backend: Backend = "auto", full_graph: bool = False, passes: Passes | None = None
) -> Cache:
    if callable(backend):
        return _cache_for_callable(backend, full_graph, passes)
    check_backend(backend)
    if isinstance(passes, str):
        raise TypeError(f"passes must be a list of names, such as [{passes!r}]")
    if passes is not None:
        passes = tuple(passes)
        resolve(passes)
    executable = functools.partial(
        Executable, backend=backend, passes=passes, full_graph=full_graph
    )
    return Cache(TraceOptions(executable, replay, _watch_words, full_graph))


@overload
def compile(
    model: Model, backend: Backend = ..., full_graph: bool = ..., passes: Passes | None = ...
) -> Model: ...


@overload
def compile(
    *, backend: Backend = ..., full_graph: bool = ..., passes: Passes | None = ...
) -> Callable[[Model], Model]: ...


def compile(
    model: Callable[..., Any] | None = None,
    backend: Backend = "auto",
    full_graph: bool = False,
    passes: Passes | None = None,
) -> Callable[..., Any]:
    """Return a faster function or layer that does what `model` does. Also a decorator.

    A compiled layer shares its parameters, attributes and mode with the original, which stays as
    it is. Compiling happens on the first call, and again when a guard finds that it must.

    Args:
        backend: "native", "paddle", "reference", or "auto": native for CPU tensors, else paddle.
            Or a function `backend(graph_layer, example_inputs)` that returns what is to run.
        full_graph: raise at a graph break, and where the compiler fails, instead of going eager.
        passes: the passes to run, by name or as rules, in place of the back end's own pipeline.
    """
    cache = new_cache(backend, full_graph, passes)
    if model is None:
        return functools.partial(compile, backend=backend, full_graph=full_graph, passes=passes)
    return wrap(model, cache.call)


def disable(model: Model) -> Model:
    """Return a function or layer that runs eagerly even inside compiled code. Also a decorator."""
    return wrap(model, run_eagerly)
