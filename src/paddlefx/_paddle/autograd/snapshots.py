"""Inference saves no activations. To recompute them, backward needs the weights that it used."""

import operator
from collections.abc import Iterable
from typing import Any

from paddlefx.lowering.paddle.tensors import DeviceWeights, Place
from paddlefx.paddle_dialect.ir.weights import Derived, Live

_COPY = operator.itemgetter(0)


class Snapshots:
    """A copy of each weight, made on demand, and shared by all calls until it is stale."""

    def __init__(self, weights: Iterable[Live | None], place: Place) -> None:
        self._recipes = [weight and Derived(_COPY, (weight,)) for weight in weights]
        self._copies = DeviceWeights(place)

    def __call__(self) -> list[Any]:
        return [recipe and self._copies.tensor(recipe) for recipe in self._recipes]

    def forget(self) -> None:
        """A weight has changed. Earlier calls keep the copies that they were given."""
        self._copies.forget()
