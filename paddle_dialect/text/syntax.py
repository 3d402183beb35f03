"""The xDSL side of an op: how its arguments are stored, printed and parsed.

    %y = paddle.conv2d %x, %w {strides = [2, 2]} : tensor<?x64x?x?xf32>

Each argument that differs from its default is a property, with a hole for each operand in it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Self

from xdsl.ir import Attribute, Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from paddlefx.paddle_dialect.ir.arguments import Arguments, FunctionName, leaves, map_leaves
from paddlefx.paddle_dialect.ir.dtypes import DType

if TYPE_CHECKING:
    from paddlefx.paddle_dialect.ir.definition import AnyOp


class Hole(Enum):
    OPERAND = "operand"


_KEYWORDS: dict[str, object] = {
    "none": None,
    "true": True,
    "false": False,
    "inf": math.inf,
    "nan": math.nan,
    **{dtype.value: dtype for dtype in DType},
}


@irdl_attr_definition
@dataclass(frozen=True, eq=False)
class LiteralAttr(Data[Any]):
    """A tree of literals. Unlike the builtin attributes, it keeps every float through text."""

    name = "paddle.literal"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiteralAttr) and repr(self.data) == repr(other.data)

    def __hash__(self) -> int:
        return hash(repr(self.data))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            _print_tree(printer, self.data)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            hole = Hole.OPERAND
            return _parse_tree(parser, lambda: parser.parse_optional_keyword(hole.value) and hole)


class PaddleOperation(Operation):
    """The base of every op class in the dialect."""

    definition: ClassVar["AnyOp"]

    @classmethod
    def from_arguments(cls, arguments: Arguments, result_types: list[Attribute]) -> Self:
        """`arguments` hold SSA values for their operands."""
        operands: list[SSAValue] = []

        def punch(leaf: object) -> object:
            if not isinstance(leaf, SSAValue):
                return leaf
            operands.append(leaf)
            return Hole.OPERAND

        properties = {
            name: LiteralAttr(map_leaves(punch, arguments[name]))
            for name in cls.definition.parameters
            if name in arguments
        }
        return cls.create(operands=operands, result_types=result_types, properties=properties)

    def stored_arguments(self, read: Callable[[SSAValue], object]) -> Arguments:
        """The arguments that differ from their defaults, with `read(operand)` in each hole."""
        operands = iter(self._operands)

        def fill(leaf: object) -> object:
            return read(next(operands)) if leaf is Hole.OPERAND else leaf

        return {name: map_leaves(fill, tree) for name, tree in self._trees()}

    def is_well_formed(self) -> bool:
        """Whether properties and operands agree, which the generic syntax does not ensure."""
        trees = [tree for _, tree in self._trees()]
        holes = sum(leaf is Hole.OPERAND for leaf in leaves(trees))
        extras = self.attributes or self.regions or self.successors
        return len(trees) == len(self.properties) and holes == len(self.operands) and not extras

    def _trees(self) -> Iterator[tuple[str, Any]]:
        for name in self.definition.parameters:
            if isinstance(stored := self.properties.get(name), LiteralAttr):
                yield name, stored.data

    def print(self, printer: Printer) -> None:
        arguments = self.stored_arguments(lambda operand: operand)
        positional = list(self.definition.positional)
        while positional and positional[-1] not in arguments:
            positional.pop()
        for index, name in enumerate(positional):
            printer.print_string(", " if index else " ")
            _print_tree(printer, arguments.pop(name, self.definition.defaults.get(name)))
        for index, (name, tree) in enumerate(arguments.items()):
            printer.print_string(f", {name} = " if index else f" {{{name} = ")
            _print_tree(printer, tree)
        printer.print_string("} : " if arguments else " : ")
        printer.print_list(self.result_types, printer.print_attribute)
        if not self.results:
            printer.print_string("()")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_tree() -> Any:
            return _parse_tree(parser, parser._parse_optional_operand_without_type)

        def parse_attribute() -> None:
            start, name = parser.pos, parser.parse_identifier()
            if name not in cls.definition.parameters:
                parser.raise_error(f"{cls.name} has no attribute '{name}'", start)
            if name in arguments:
                parser.raise_error(f"'{name}' is given twice", start)
            parser.parse_punctuation("=")
            arguments[name] = parse_tree()

        arguments: Arguments = {}
        if parser._current_token.text not in ("{", ":"):
            start, names = parser.pos, cls.definition.positional
            trees = parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_tree)
            if len(trees) > len(names):
                parser.raise_error(
                    f"{cls.name} takes {len(names)} operands, not {len(trees)}", start
                )
            arguments.update(zip(names, trees, strict=False))
        parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_attribute)
        parser.parse_punctuation(":", " before the result types")
        if parser.parse_optional_punctuation("("):
            parser.parse_punctuation(")", ": only result types are written")
            return cls.from_arguments(arguments, [])
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.from_arguments(arguments, list(types))


def _print_tree(printer: Printer, tree: object) -> None:
    match tree:
        case tuple():
            with printer.in_square_brackets():
                printer.print_list(tree, lambda branch: _print_tree(printer, branch))
        case SSAValue():
            printer.print_ssa_value(tree)
        case str():
            printer.print_string_literal(tree)
        case FunctionName():
            printer.print_symbol_name(tree.name)
        case Enum():
            printer.print_string(tree.value)
        case float() if "e" in repr(tree) and "." not in repr(tree):
            printer.print_string(repr(tree).replace("e", ".0e"))  # MLIR wants the point
        case _:
            printer.print_string(repr(tree).lower())


def _parse_tree(parser: AttrParser, parse_operand: Callable[[], object]) -> Any:
    branches = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: _parse_tree(parser, parse_operand)
    )
    if branches is not None:
        return tuple(branches)
    if (operand := parse_operand()) is not None:
        return operand
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (function := parser.parse_optional_symbol_name()) is not None:
        return FunctionName(function.data)
    if (keyword := parser.parse_optional_keyword_in(_KEYWORDS)) is not None:
        return _KEYWORDS[keyword]
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if parser.parse_optional_keyword("inf"):
        return sign * math.inf
    if (number := parser.parse_optional_number()) is None:
        parser.raise_error("expected an operand, a number, a string, a dtype or a list")
    return sign * number
