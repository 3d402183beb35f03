"""Where Paddle computes on a tensor."""

from types import ModuleType
from typing import Any


def computing_place(core: ModuleType, place: Any) -> Any:
    """The tensor's own place, but the current GPU for pinned memory, as a `DataLoader` fills.

    The caller supplies `paddle.base.core`, since this package does not import Paddle.
    """
    if not place.is_cuda_pinned_place():
        return place
    gpu = core.Place()
    gpu.set_place(core.CUDAPlace(core.get_cuda_current_device_id()))
    return gpu
