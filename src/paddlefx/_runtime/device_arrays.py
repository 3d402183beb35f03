"""Calls with another library's GPU arrays, whose results go back to that library."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from paddlefx._runtime.adapter import Adapter
from paddlefx.lowering import registry
from paddlefx.lowering.backend import Value

_ON_A_GPU = 2, 13  # DLPack's kDLCUDA and kDLCUDAManaged


def _is_device_array(given: Any) -> bool:
    # Paddle's own have an adapter that knows their streams and their autograd.
    paddle = sys.modules.get("paddle")
    if not hasattr(given, "__dlpack_device__") or (paddle and isinstance(given, paddle.Tensor)):
        return False
    return given.__dlpack_device__()[0] in _ON_A_GPU


def device_array_adapter(arguments: Sequence[object]) -> Adapter | None:
    return next((_DeviceArrayAdapter(x) for x in arguments if _is_device_array(x)), None)


class _DeviceArrayAdapter(Adapter):
    """Serves one call."""

    def __init__(self, first: Any) -> None:
        self._device = registry.device_array_memory(first.__dlpack_device__()[1])
        super().__init__(self._device)
        packages = (sys.modules.get(cls.__module__.partition(".")[0]) for cls in type(first).mro())
        own = [first.__array_namespace__()] if hasattr(first, "__array_namespace__") else []
        converters = (getattr(library, "from_dlpack", None) for library in (*own, *packages))
        self._from_dlpack = next(filter(None, converters), None)
        self._borrowed: list[Value] = []
        self._is_in_order = False

    @contextmanager
    def context(self) -> Iterator[None]:
        try:
            yield
        finally:
            # Unless the caller's stream now waits for ours, it could free or overwrite the inputs.
            if not self._is_in_order:
                self._device.wait()

    def wrap(self, given: object) -> Value:
        if not _is_device_array(given):
            return super().wrap(given)
        self._borrowed.append(self._device.borrow(given))
        return self._borrowed[-1]

    def unwrap(self, result: Value) -> object:
        if self._from_dlpack is None:
            return result
        converted = self._from_dlpack(result)
        self._is_in_order = True
        return converted
