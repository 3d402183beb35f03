"""Every op of the dialect."""

from paddlefx.paddle_dialect.structural import constant, generic, parameter

__all__ = ["constant", "generic", "parameter"]
