"""Lowers the paddle dialect to upstream linalg, tensor, arith and math. See `lowered`."""

from paddlefx.lowering.linalg import rules as rules
from paddlefx.lowering.linalg.convert import lower, supports, to_linalg
from paddlefx.lowering.linalg.lowered import Lowered

__all__ = ["Lowered", "lower", "supports", "to_linalg"]
