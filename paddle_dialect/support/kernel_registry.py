"""Which kernels the installed Paddle has."""

import functools
from types import ModuleType


def registered_backends(core: ModuleType, kernel: str, dtype: str) -> set[str]:
    """Where a kernel takes a dtype, such as "CPU" or "GPUDNN".

    The caller supplies `paddle.base.core`, since this package does not import Paddle.
    """
    keys = (key.strip("()").split(", ") for key in _registry(core).get(kernel, ()))
    return {backend for backend, _layout, name in keys if name == dtype}


@functools.cache
def _registry(core: ModuleType) -> dict[str, list[str]]:
    return dict(core._get_registered_phi_kernels("function"))
