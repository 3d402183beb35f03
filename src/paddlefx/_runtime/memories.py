"""Chooses the memory of a program's call from its arguments."""

import functools
import sys
from collections.abc import Callable, Sequence

from paddlefx._runtime.adapter import ARRAY_TYPES, Adapter
from paddlefx._runtime.device_arrays import device_array_adapter
from paddlefx.lowering import registry
from paddlefx.lowering.host.arrays import ARRAYS
from paddlefx.paddle_dialect.support.paddle_version import is_paddle_installed, require_paddle

_ARRAY_ADAPTER = Adapter(ARRAYS)


def adapter_for(arguments: Sequence[object], backend: str) -> Adapter:
    """Arrays alone give arrays. Paddle's tensors give tensors, and so does a call with neither."""
    has_arrays = has_others = False
    for argument in arguments:
        if isinstance(argument, ARRAY_TYPES):
            has_arrays = True
        elif not isinstance(argument, int):
            has_others = True
    if has_others and (adapter := device_array_adapter(arguments)):
        return adapter
    may_have_tensors = has_others and "paddle" in sys.modules
    if (has_arrays or has_others) and not may_have_tensors:
        return array_adapter(backend)
    for_tensors = _paddle_adapters()
    return for_tensors(arguments, False) if for_tensors else _ARRAY_ADAPTER


def array_adapter(backend: str) -> Adapter:
    """For a call that takes and returns arrays."""
    for_tensors = _paddle_adapters() if _uses_paddle_kernels(backend) else None
    return for_tensors((), True) if for_tensors else _ARRAY_ADAPTER


@functools.cache
def _uses_paddle_kernels(backend: str) -> bool:
    return backend != registry.AUTO and registry.backend_named(backend).uses_paddle_kernels


@functools.cache
def _paddle_adapters() -> Callable[[Sequence[object], bool], Adapter] | None:
    """The one place where the runtime reaches for Paddle."""
    if not is_paddle_installed():
        return None
    require_paddle()
    from paddlefx._paddle.adapter import paddle_adapter

    return paddle_adapter
