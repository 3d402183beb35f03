"""The reference back end: interprets lowered IR on NumPy. It is the oracle for the others."""

from paddlefx.lowering.reference.routine import evaluate, evaluator

__all__ = ["evaluate", "evaluator"]
