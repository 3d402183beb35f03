"""Einstein summation, as a chain of matrix products."""

import re
from dataclasses import dataclass

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.definition import composite, traits
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.checks import Sizes, require_rank
from paddlefx.paddle_dialect.ops.composing import reshaped
from paddlefx.paddle_dialect.sizes.environment import require_equal
from paddlefx.paddle_dialect.sizes.expressions import product
from paddlefx.paddle_dialect.support.errors import require


@dataclass(frozen=True)
class _Term:
    """A tensor with a letter for each axis."""

    tensor: Tensor
    letters: str

    def sizes(self, letters: str) -> Sizes:
        return tuple(self.tensor.shape[self.letters.index(letter)] for letter in letters)

    def arranged(self, letters: str) -> Tensor:
        perm = tuple(map(self.letters.index, letters))
        return self.tensor if letters == self.letters else ops.transpose(self.tensor, perm)

    def keeping(self, wanted: str) -> "_Term":
        """Summed over the axes that are not wanted."""
        axes = tuple(axis for axis, letter in enumerate(self.letters) if letter not in wanted)
        total = ops.sum(self.tensor, axes, self.tensor.dtype) if axes else self.tensor
        return _Term(total, _among(self.letters, wanted))

    def matrices(self, batch: str, rows: str, columns: str) -> Tensor:
        shape = (*self.sizes(batch), product(self.sizes(rows)), product(self.sizes(columns)))
        return reshaped(self.arranged(batch + rows + columns), shape)


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter in others)


def _outside(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter not in others)


def _multiply(left: _Term, right: _Term, wanted: str) -> _Term:
    left, right = left.keeping(wanted + right.letters), right.keeping(wanted + left.letters)
    shared = _among(left.letters, right.letters)
    batch, inner = _among(shared, wanted), _outside(shared, wanted)
    rows, columns = _outside(left.letters, shared), _outside(right.letters, shared)
    # The product compares only the totals, and [1, 4] has as many elements as [4, 1].
    for letter, a, b in zip(inner, left.sizes(inner), right.sizes(inner), strict=True):
        require_equal(a, b, f"the summed axis {letter!r} has sizes {a} and {b}")
    result = left.matrices(batch, rows, inner) @ right.matrices(batch, inner, columns)
    shape = (*result.shape[:-2], *left.sizes(rows), *right.sizes(columns))
    return _Term(reshaped(result, shape), batch + rows + columns)


@traits(Trait.AMP_ALLOWED)
@composite
def einsum(x: tuple[Tensor, ...], equation: str) -> tuple[Tensor]:
    """The sum of products that an equation such as `bij,bjk->bik` spells out. No diagonals."""
    well_formed = re.fullmatch("[A-Za-z,]*->[A-Za-z]*", equation)
    require(well_formed, f"cannot read the equation {equation!r}")
    *given, wanted = subscripts = re.split(",|->", equation)
    require(len(given) == len(x), f"{equation!r} is not for {len(x)} operands")
    require(all(len(set(s)) == len(s) for s in subscripts), f"{equation!r} repeats a letter")
    require(set(wanted) <= set("".join(given)), f"{equation!r} asks for an unknown axis")
    for tensor, letters in zip(x, given, strict=True):
        require_rank(tensor, len(letters), "x")
    total, *rest = map(_Term, x, given)
    for position, term in enumerate(rest, 2):
        total = _multiply(total, term, wanted + "".join(given[position:]))
    return (ops.assign(total.keeping(wanted).arranged(wanted)),)
