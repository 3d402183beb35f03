"""Runs part of a test in another process, which may crash, hang or be given limits."""

import contextlib
import multiprocessing
import resource
import signal
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path


@contextlib.contextmanager
def child(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code(function, seconds=120):
    """0 if the function returns, minus the signal if it crashes, and None if it hangs."""
    with child(function) as process:
        process.join(seconds)
        return process.exitcode


def python_without(blocked, code, *arguments, cwd=None):
    """Run code in a new interpreter, in which these packages seem not to be installed."""
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked!r}))\n{textwrap.dedent(code)}"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def assert_runs_without(blocked, code, cwd=None):
    done = python_without(blocked, code, cwd=cwd)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


def command_without(blocked, name, *arguments, cwd=None):
    """`name` is "opt" or "run"."""
    code = f"from paddlefx._cli.{name} import main; sys.exit(main())"
    return python_without(blocked, code, *arguments, cwd=cwd)


def _statm(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()


def resident_bytes():
    return _statm(1)


@contextlib.contextmanager
def _limited(kind, most):
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, hard))
    try:
        yield
    finally:
        resource.setrlimit(kind, (soft, hard))


def memory_left(size):
    return _limited(resource.RLIMIT_AS, _statm(0) + size)


def disk_full_after(size):
    """A write that takes a file past this size fails. Python ignores the signal that it sends."""
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    return _limited(resource.RLIMIT_FSIZE, size)
