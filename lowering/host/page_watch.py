"""Has Linux tell whether pages were written: `userfaultfd` write protection and `PAGEMAP_SCAN`.

The protection is asynchronous, which came with Linux 6.7. It needs no privilege and no handler: the
first write to a page lifts it and goes ahead, whether it comes from Python, C or a system call.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import re
import sys
import weakref
from pathlib import Path

PAGE = mmap.PAGESIZE
PAGEMAP_SCAN = 0xC0606610

_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_UNREGISTER = 0xC018AA3F, 0xC020AA00, 0x8010AA01
_UFFD_API, _UFFD_USER_MODE_ONLY, _UFFDIO_REGISTER_MODE_WP = 0xAA, 1, 2
_UFFD_FEATURE_WP_UNPOPULATED, _UFFD_FEATURE_WP_ASYNC = 1 << 13, 1 << 15
_PM_SCAN_WP_MATCHING, _PM_SCAN_CHECK_WPASYNC = 1, 2
_PAGE_IS_WRITTEN, _PAGE_IS_FILE, _PAGE_IS_PRESENT = 2, 4, 8
_CUDA_MEMORY_TYPE = 2
_CUDA_SUCCESS, _CUDA_INVALID_VALUE, _CUDA_INVALID_CONTEXT = 0, 1, 201

_MOST_RANGES = 8192
"""Each adds two to a process's mappings, of which it may have 65,530."""

_Region = ctypes.c_uint64 * 3  # a start, an end and categories
_IGNORED = _Region()


class Unwatchable(Exception):
    """These pages need a checksum. The message says why."""


class _Descriptors:
    def __init__(self) -> None:
        if sys.platform != "linux" or platform.machine() not in _USERFAULTFD:
            raise OSError("it needs Linux on x86-64 or Arm")
        number, flags = _USERFAULTFD[platform.machine()], os.O_CLOEXEC | _UFFD_USER_MODE_ONLY
        with contextlib.ExitStack() as opened:
            self.faults = _checked(_libc().syscall(ctypes.c_long(number), ctypes.c_long(flags)))
            opened.callback(os.close, self.faults)
            features = _UFFD_FEATURE_WP_ASYNC | _UFFD_FEATURE_WP_UNPOPULATED
            _ioctl(self.faults, _UFFDIO_API, _UFFD_API, features, 0)
            self.pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
            opened.callback(os.close, self.pagemap)
            self.close = opened.pop_all().close


_descriptors: _Descriptors | None = None
_ranges: dict[int, int] = {}
"""The end of each protected range, by its start."""


def _open() -> _Descriptors:
    global _descriptors
    if os.environ.get("PADDLEFX_PAGE_WATCH") == "0":
        raise Unwatchable("PADDLEFX_PAGE_WATCH is 0")
    try:
        _descriptors = _descriptors or _Descriptors()
    except OSError as error:
        raise Unwatchable(f"userfaultfd is not available: {error.strerror or error}") from None
    return _descriptors


def _close_in_child() -> None:
    """A forked child inherits no protection, and the descriptors refer to its parent's memory."""
    global _descriptors
    inherited, _descriptors = _descriptors, None
    _ranges.clear()
    if inherited:
        with contextlib.suppress(OSError):
            inherited.close()


os.register_at_fork(after_in_child=_close_in_child)


def obstacle() -> str | None:
    """Why no page can be watched, if that is so."""
    try:
        _open()
    except Unwatchable as error:
        return str(error)
    return None


class Protection:
    """Watches whole pages, which must stay mapped, from now until it dies. Not thread-safe."""

    def __init__(self, start: int, end: int) -> None:
        self._descriptors, self._start, self._end = _open(), start, end
        # To protect a page a second time would hide a write from whoever protected it first.
        if any(first < end and start < last for first, last in _ranges.copy().items()):
            raise Unwatchable("weights overlap")
        if len(_ranges) >= _MOST_RANGES:
            raise Unwatchable("there are too many weights")
        self.lift = weakref.finalize(self, _lift, self._descriptors, start, end)
        self.lift.atexit = False
        _ranges[start] = end
        try:
            self._protect()
        except OSError as error:
            self.lift()
            raise Unwatchable(f"the kernel refused: {error.strerror}") from None
        if not self._is_private():
            self.lift()
            raise Unwatchable("the memory is shared or maps a file")
        if _has_pinned_pages() or _is_known_to_cuda(start, end):
            self.lift()
            raise Unwatchable("a device may write to pinned memory")

    @property
    def request(self) -> tuple[int, ...]:
        """A descriptor, then a `pm_scan_arg`. `PAGEMAP_SCAN` returns 0 while no page is written."""
        descriptor = self._descriptors.pagemap if self._descriptors is _descriptors else -1
        return descriptor, *self._scan(0, _IGNORED, _PAGE_IS_WRITTEN)

    def is_intact(self) -> bool:
        descriptor, *scan = self.request
        try:
            return _ioctl(descriptor, PAGEMAP_SCAN, *scan) == 0
        except OSError:
            return False

    def _protect(self) -> None:
        extent = self._start, self._end - self._start
        _ioctl(self._descriptors.faults, _UFFDIO_REGISTER, *extent, _UFFDIO_REGISTER_MODE_WP, 0)
        scan = self._scan(_PM_SCAN_WP_MATCHING, None, _PAGE_IS_WRITTEN)
        _ioctl(self._descriptors.pagemap, PAGEMAP_SCAN, *scan)

    def _is_private(self) -> bool:
        """Whether only this mapping can write the pages. A page tells only once it is present."""
        memory = (ctypes.c_char * (self._end - self._start)).from_address(self._start)
        bytes(memoryview(memory)[::PAGE])
        found = _Region()
        scan = self._scan(0, found, _PAGE_IS_PRESENT, without=_PAGE_IS_FILE)
        with contextlib.suppress(OSError):
            _ioctl(self._descriptors.pagemap, PAGEMAP_SCAN, *scan)
        return found[:2] == [self._start, self._end]

    def _scan(
        self, flags: int, found: ctypes.Array[ctypes.c_uint64] | None, wanted: int, without: int = 0
    ) -> tuple[int, ...]:
        """A `pm_scan_arg` for the first run of pages that are in the `wanted` categories."""
        output = (0, 0) if found is None else (ctypes.addressof(found), 1)
        masks = without, wanted | without, 0, wanted
        return 96, flags | _PM_SCAN_CHECK_WPASYNC, self._start, self._end, 0, *output, 0, *masks


def _has_pinned_pages() -> bool:
    """io_uring and RDMA write past the protection. To pin a page later counts as writing to it."""
    try:
        return re.search(rb"VmPin:\s*[1-9]", Path("/proc/self/status").read_bytes()) is not None
    except OSError:
        return True


def _is_known_to_cuda(start: int, end: int) -> bool:
    """A GPU does so too after `cudaHostRegister`, whose pages Linux does not count as pinned."""
    if (cuda := _loaded_cuda()) is None:
        return False
    kind = ctypes.byref(ctypes.c_uint())
    for address in range(start, end, PAGE):
        status = cuda.cuPointerGetAttribute(kind, _CUDA_MEMORY_TYPE, ctypes.c_uint64(address))
        if status != _CUDA_INVALID_VALUE:
            return status in (_CUDA_SUCCESS, _CUDA_INVALID_CONTEXT)
    return False


def _loaded_cuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def _lift(descriptors: _Descriptors, start: int, end: int) -> None:
    if descriptors is _descriptors:
        with contextlib.suppress(OSError):
            _ioctl(descriptors.faults, _UFFDIO_UNREGISTER, start, end - start)
        _ranges.pop(start, None)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _ioctl(descriptor: int, request: int, *words: int) -> int:
    argument = (ctypes.c_uint64 * len(words))(*words)
    return _checked(_libc().ioctl(descriptor, ctypes.c_ulong(request), argument))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
