"""The commands' entry points. Importing a command takes a while, and Ctrl-C may come meanwhile."""

import importlib


def pfx_opt() -> int:
    return _start("opt")


def pfx_run() -> int:
    return _start("run")


def _start(command: str) -> int:
    try:
        status: int = importlib.import_module(f"paddlefx._cli.{command}").main()
    except KeyboardInterrupt:
        return 130
    return status
