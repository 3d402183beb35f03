"""A compiler for PaddlePaddle: the same results as eager code, several times faster."""

import importlib
from typing import TYPE_CHECKING

from paddlefx._paddle import require_paddle
from paddlefx._stats import stats
from paddlefx.paddle_dialect.errors import PaddlefxError

if TYPE_CHECKING:
    from paddlefx._compile import compile, disable
    from paddlefx._explain import explain
    from paddlefx._export import export
    from paddlefx._optimize import optimize
    from paddlefx._program import Program, load
    from paddlefx._runtime.watch import refresh
    from paddlefx.frontend.tracer import GraphBreakError

__version__ = "0.1.0"
__all__ = [
    "GraphBreakError",
    "PaddlefxError",
    "Program",
    "compile",
    "disable",
    "explain",
    "export",
    "load",
    "optimize",
    "refresh",
    "stats",
]

# These import Paddle, which takes a second and which pfx-opt does without.
_LAZY = {
    "GraphBreakError": "frontend.tracer",
    "compile": "_compile",
    "disable": "_compile",
    "explain": "_explain",
    "export": "_export",
    "optimize": "_optimize",
    "Program": "_program",
    "load": "_program",
    "refresh": "_runtime.watch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'paddlefx' has no attribute {name!r}")
        require_paddle()
        value = globals()[name] = getattr(importlib.import_module(f"paddlefx.{_LAZY[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
