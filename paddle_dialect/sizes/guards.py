"""Shape guards: the conditions on its inputs' sizes under which a graph is right.

Guards are data. `GuardCompiler` is the one place that turns them into code.
"""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from paddlefx.paddle_dialect.sizes.expressions import (
    FUNCTIONS,
    Apply,
    Function,
    Size,
    Symbol,
    source,
    terms_of,
)

Relation: TypeAlias = Literal["==", "!=", ">="]

GuardFunction: TypeAlias = Callable[[Sequence[Any]], str | None]
"""Takes a call's inputs. Gives the reason for the first check that fails, or None."""


@dataclass(frozen=True)
class Guard:
    """The condition `size <relation> 0`."""

    size: Size
    relation: Relation

    def source(self, name: Callable[[Symbol], str] = lambda symbol: symbol.name) -> str:
        return f"{source(self.size, name)} {self.relation} 0"


@dataclass(frozen=True)
class InputSizes:
    """A tensor input's shape, or an integer input. A symbol is bound where it first appears."""

    position: int
    name: str
    sizes: tuple[Size, ...] | Size

    @property
    def labelled(self) -> list[tuple[str, Size]]:
        """Each size with its label, such as `x.shape[1]`."""
        if isinstance(self.sizes, tuple):
            return [(f"{self.name}.shape[{axis}]", size) for axis, size in enumerate(self.sizes)]
        return [(self.name, self.sizes)]


class GuardCompiler:
    """Prints checks, in the order given, as one Python function in which input `i` is `x<i>`."""

    def __init__(self, input_count: int) -> None:
        self._lines = [f"[{', '.join(f'x{i}' for i in range(input_count))}] = inputs"]
        self._namespace: dict[str, Any] = {}
        self._labels: dict[Symbol, str] = {}
        self._derived: list[tuple[str, str]] = []
        """Checks on sizes that follow from symbols, which may be bound or guarded later."""

    def constant(self, value: object) -> str:
        """A name for the value, so that no text of the user's gets into the code."""
        name = f"c{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def require(self, condition: str, otherwise: str) -> None:
        self._lines.append(f"if not ({condition}): return {self.constant(otherwise)}")

    def bind(self, given: InputSizes) -> None:
        """Read an input's sizes into their symbols, and check those that are constants."""
        targets, constants = [], []
        for axis, (label, size) in enumerate(given.labelled):
            target = f"n{given.position}_{axis}"
            if isinstance(size, int):
                constants.append(f"{target} == {size}")
            elif isinstance(size, Symbol) and size not in self._labels:
                target, self._labels[size] = size.name, label
            else:
                self._derived.append((f"{target} == {source(size)}", f"{label} does not fit"))
            targets.append(target)
        if isinstance(given.sizes, tuple):
            expected = f"of shape {[size if isinstance(size, int) else -1 for size in given.sizes]}"
            other_rank = self.constant(f"{given.name} has another rank")
            self._lines.append(f"try: [{', '.join(targets)}] = x{given.position}.shape")
            self._lines.append(f"except ValueError: return {other_rank}")
        else:
            expected = str(given.sizes)
            self._lines.append(f"{targets[0]} = x{given.position}")
        if constants:
            self.require(" and ".join(constants), f"{given.name} is no longer {expected}")

    def check(self, guards: Iterable[Guard], wording: str = "{} no longer holds") -> None:
        """Check guards on the symbols, once all inputs are bound."""
        for guard in guards:
            self.require(guard.source(), wording.format(guard.source(self._labels.__getitem__)))
        for condition, otherwise in self._derived:
            self.require(condition, otherwise)

    def compile(self) -> GuardFunction:
        body = "".join(f"    {line}\n" for line in self._lines)
        exec(f"def mismatch(inputs):\n{body}", self._namespace)
        mismatch: GuardFunction = self._namespace.pop("mismatch")
        return mismatch


def compile_guards(
    input_count: int, inputs: Iterable[InputSizes], guards: Iterable[Guard], wording: str = "{}"
) -> GuardFunction:
    """The check of sizes alone. In `wording`, `{}` stands for a guard that fails."""
    compiler = GuardCompiler(input_count)
    for given in inputs:
        compiler.bind(given)
    compiler.check(guards, wording)
    return compiler.compile()


_RELATIONS: dict[type[ast.cmpop], Relation] = {ast.Eq: "==", ast.NotEq: "!=", ast.GtE: ">="}
_MOST_TERMS = 1024
"""Products are multiplied out, so without a limit a short text could fill the memory."""


def parse_guard(text: str, dimension: Callable[[int, int], Symbol]) -> Guard:
    """Read what `Guard.source` wrote with symbols named `dim(input, axis)`.

    Raises SyntaxError for any other text.
    """

    def size(node: ast.expr) -> Size:
        match node:
            case ast.Constant(int(number)) if not isinstance(number, bool):
                return number
            case ast.Call(ast.Name("dim"), [ast.Constant(int(i)), ast.Constant(int(axis))], []):
                return dimension(i, axis)
            case ast.Call(ast.Name("min" | "max" as name), [left, right], []):
                return _applied("min" if name == "min" else "max", size(left), size(right))
            case ast.BinOp(left, ast.FloorDiv(), right):
                return _applied("floordiv", size(left), size(right))
            case ast.BinOp(left, ast.Mult(), right):
                return _product(size(left), size(right))
            case ast.BinOp(left, ast.Add(), right):
                return size(left) + size(right)
            case ast.BinOp(left, ast.Sub(), right):
                return size(left) - size(right)
            case ast.UnaryOp(ast.USub(), operand):
                return -size(operand)
        raise SyntaxError("expected a size")

    match ast.parse(text, mode="eval").body:
        case ast.Compare(left, [relation], [right]) if type(relation) in _RELATIONS:
            return Guard(size(left) - size(right), _RELATIONS[type(relation)])
    raise SyntaxError("expected a comparison")


def _applied(function: Function, left: Size, right: Size) -> Size:
    """Left as it was written, which is simplified already."""
    if isinstance(left, int) and isinstance(right, int):
        return FUNCTIONS[function](left, right)
    return Apply(function, left, right)


def _product(left: Size, right: Size) -> Size:
    if len(terms_of(left)) * len(terms_of(right)) > _MOST_TERMS:
        raise SyntaxError("too many terms")
    return left * right
