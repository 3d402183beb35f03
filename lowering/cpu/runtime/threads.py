"""How many threads native code uses, and the pool that holds them."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from paddlefx.lowering.cpu.runtime.interpreter import machine_library
from paddlefx.lowering.cpu.runtime.pool import LINE, Field, Share

_MOST_THREADS = 1024


class _Pool:
    """Worker threads, which join the calling thread in each launch."""

    def __init__(self, threads: int) -> None:
        libc, pointer = ctypes.CDLL(None), ctypes.c_void_p
        words = Field.SHARES + threads * LINE
        # Never freed: a worker may outlive every Python object.
        memory = pointer()
        if libc.posix_memalign(ctypes.byref(memory), pointer(8 * LINE), pointer(8 * words)):
            raise MemoryError("no memory for the thread pool")
        self.address = ctypes.memset(memory, 0, 8 * words)
        self._words = (ctypes.c_int64 * words).from_address(self.address)
        libc.pthread_mutex_init(pointer(self.address + 8 * Field.MUTEX), None)
        libc.pthread_cond_init(pointer(self.address + 8 * Field.CONDITION), None)
        self._words[Field.THREADS] = 1
        worker, handle = pointer(machine_library().address("worker")), pointer()
        for thread in range(1, threads):
            share = Field.SHARES + thread * LINE
            self._words[share + Share.POOL] = self.address
            self._words[share + Share.THREAD] = thread
            argument = pointer(self.address + 8 * share)
            if libc.pthread_create(ctypes.byref(handle), None, worker, argument):
                break  # the system allows no more, so make do with fewer
            libc.pthread_detach(handle)
            self._words[Field.THREADS] += 1

    def retire(self) -> None:
        """Let the workers end. A call that still uses this pool finishes on its own thread."""
        self._words[Field.RETIRED] = 1
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(machine_library().address("wake"))(self.address)


_lock = threading.Lock()
_pool: _Pool | None = None
_chosen: int | None = None


def pool_address() -> int:
    global _pool
    pool = _pool
    if pool is None:
        with _lock:
            pool = _pool = _pool or _Pool(get_num_threads())
    return pool.address


def set_num_threads(threads: int | None) -> None:
    """Use this many threads in native code, the caller's included. None restores the default."""
    global _chosen, _pool
    if threads is not None and (type(threads) is not int or not 1 <= threads <= _MOST_THREADS):
        raise ValueError(f"threads must be an int from 1 to {_MOST_THREADS}, not {threads!r}")
    with _lock:
        if _pool is not None:
            _pool.retire()
        _chosen, _pool = threads, None


def get_num_threads() -> int:
    """The number set, or else the least of OMP_NUM_THREADS, the affinity and the CPU quota."""
    if _chosen is not None:
        return _chosen
    limits = [_usable_processors(), *_container_quotas(Path("/"))]
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0 and not _is_paddles_default(requested):
        limits.append(int(requested))
    return min(limits)


def _is_paddles_default(requested: str) -> bool:
    """Importing Paddle sets OMP_NUM_THREADS to 1 if nobody has set it, unasked.

    The one trace that this leaves is the order: Paddle adds CUSTOM_DEVICE_ROOT just before.
    """
    earlier = list(itertools.takewhile(lambda name: name != "OMP_NUM_THREADS", os.environ))
    return requested == "1" and earlier[-1:] == ["CUSTOM_DEVICE_ROOT"]


def _usable_processors() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _container_quotas(root: Path) -> Iterator[int]:
    """The CPU quota, in whole processors, of each control group that holds this process."""
    groups = {Path("/")}
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1])
            groups.update((group, *group.parents))
    versions = ("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    for group in groups:
        for controller, files in versions:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                folder = root / "sys/fs/cgroup" / controller / group.relative_to("/")
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _forget_threads() -> None:
    """A forked child has none of the workers, and starts its own when it needs them."""
    global _lock, _pool
    _lock, _pool = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_threads)
