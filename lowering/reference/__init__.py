"""The reference back end: interprets lowered IR on NumPy. It is the oracle for the others."""

from paddlefx.lowering.reference.routine import compile_routine, evaluate, evaluator

__all__ = ["compile_routine", "evaluate", "evaluator"]
