"""`compile` and `disable`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from paddlefx._pipeline import resolve
from paddlefx._runtime import Executable, check_backend
from paddlefx._wrappers import Model, wrap
from paddlefx.frontend.tracer import Cache, Options, run_eagerly
from paddlefx.lowering.kernels import replay


def new_cache(
    backend: str = "auto", full_graph: bool = False, passes: Sequence[str] | None = None
) -> Cache:
    check_backend(backend)
    if isinstance(passes, str):
        raise TypeError(f"passes must be a list of names, such as [{passes!r}]")
    if passes is not None:
        passes = tuple(passes)
        resolve(passes)
    executable = functools.partial(
        Executable, backend=backend, passes=passes, full_graph=full_graph
    )
    return Cache(Options(executable, replay, full_graph))


@overload
def compile(
    model: Model, backend: str = ..., full_graph: bool = ..., passes: Sequence[str] | None = ...
) -> Model: ...


@overload
def compile(
    *, backend: str = ..., full_graph: bool = ..., passes: Sequence[str] | None = ...
) -> Callable[[Model], Model]: ...


def compile(
    model: Callable[..., Any] | None = None,
    backend: str = "auto",
    full_graph: bool = False,
    passes: Sequence[str] | None = None,
) -> Callable[..., Any]:
    """Return a faster function or layer that does what `model` does. Also a decorator.

    A compiled layer shares its parameters, attributes and mode with the original, which stays as
    it is. Compiling happens on the first call, and again when a guard finds that it must.

    Args:
        backend: "native", "paddle", "reference", or "auto": native for CPU tensors, else paddle.
        full_graph: raise at a graph break, and where the compiler fails, instead of going eager.
        passes: the names of the passes to run, in place of the back end's own pipeline.
    """
    cache = new_cache(backend, full_graph, passes)
    if model is None:
        return functools.partial(compile, backend=backend, full_graph=full_graph, passes=passes)
    return wrap(model, cache.call)


def disable(model: Model) -> Model:
    """Return a function or layer that runs eagerly even inside compiled code. Also a decorator."""
    return wrap(model, run_eagerly)
