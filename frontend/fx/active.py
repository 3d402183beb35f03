"""The tracer that is recording. Compiled code asks for it, and need not import the toolkit."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paddlefx.frontend.fx.tracer import Tracer

ACTIVE: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
