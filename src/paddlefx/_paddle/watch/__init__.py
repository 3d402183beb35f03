"""Knows when a weight has changed, so that what was derived from it never goes stale.

Paddle has no signal for it, so the memory itself is watched. Each copy that is made of a tensor is
covered by a seal, which any write breaks. A weight that is read in place needs none.
"""

from paddlefx._paddle.watch.graph import WeightWatch, kind_of, require_kinds

__all__ = ["WeightWatch", "kind_of", "require_kinds"]
