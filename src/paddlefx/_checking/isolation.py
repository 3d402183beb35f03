"""Runs a job in a forked process, so that a crash or a hang costs only that job."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeAlias, TypeVar

from paddlefx._checking.running import summary
from paddlefx.paddle_dialect.support.errors import PaddlefxError

T = TypeVar("T")
Announce: TypeAlias = Callable[[str], object]

_PR_SET_PDEATHSIG = 1


class Died(PaddlefxError):
    """The job's process crashed, or was ended for taking too long."""


def isolated(
    job: Callable[[Announce], T], seconds: float, on_stage: Announce = lambda stage: None
) -> T:
    """The job's result. It is handed a function with which to announce each stage.

    This process must not have run a Paddle kernel: their threads do not survive a fork.
    """
    context = multiprocessing.get_context("fork")
    pipe, far_end = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, far_end, os.getpid()), daemon=True)
    process.start()
    far_end.close()
    stage, deadline = "its start", time.monotonic() + seconds
    try:
        while pipe.poll(max(deadline - time.monotonic(), 0)):
            kind, content = pipe.recv()
            if kind == "result":
                result: T = content
                return result
            if kind == "error":
                raise PaddlefxError(content)
            on_stage(stage := content)
        raise Died(f"no answer in {seconds:g} s, during {stage}")
    except EOFError:
        process.join()
        raise Died(f"{_cause_of_death(process.exitcode or 0)}, during {stage}") from None
    finally:
        process.kill()
        process.join()
        pipe.close()


def _work(job: Callable[[Announce], object], pipe: Connection, parent: int) -> None:
    _end_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    quiet = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):  # Paddle's C++ logs to both
        os.dup2(quiet, stream)
    try:
        pipe.send(("result", job(lambda stage: pipe.send(("stage", stage)))))
    except Exception as error:
        pipe.send(("error", summary(error)))


def _end_with(parent: int) -> None:
    """A parent that is killed can no longer end us, and a kernel may never return to Python."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _cause_of_death(code: int) -> str:
    if code < 0:
        return f"the process was killed by {signal.Signals(-code).name}"
    return f"the process exited with status {code}"
