"""Programs without tensors, on which the interpreter must agree with CPython.

Each takes a list, a dict and a number, and may change the first two.
"""

from cases.plain_programs import containers, exceptions, expressions, functions, library, objects
from cases.plain_programs.registry import PROGRAMS

__all__ = ["MODULES", "PROGRAMS"]

MODULES = containers, exceptions, expressions, functions, library, objects
