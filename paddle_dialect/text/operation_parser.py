"""MLIR text to xDSL operations, with the place of each. `parsing.py` makes graphs of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, tensor
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRToken, MLIRTokenKind

from paddlefx.paddle_dialect.ir.definition import OPS
from paddlefx.paddle_dialect.ir.node import origin_of
from paddlefx.paddle_dialect.support.errors import InvalidOp, Origin, PaddlefxError
from paddlefx.paddle_dialect.text import limits
from paddlefx.paddle_dialect.text.printing import FORMAT_VERSION
from paddlefx.paddle_dialect.text.syntax import LiteralAttr

# xDSL and the ops' verifiers may raise these on invalid input, besides errors of their own.
_SYMPTOMS = (
    DiagnosticException,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
_VERSION = re.compile(r"^[^/\n]*?\bpaddle\.version\s*=\s*(\d{1,9})", re.MULTILINE)


class TextParser(Parser):
    def __init__(self, text: str, file: str, first_line: int) -> None:
        self._text, self._file, self._first_line = text, file, first_line
        self._last_placed = 0, 0, first_line
        """A position, the start of its line, and that line's number."""
        self._places: dict[Operation, Origin] = {}

    def parse_checked(self) -> builtin.ModuleOp:
        self._check_version()
        if not self._text.strip():
            raise PaddlefxError("this file is empty", Origin(self._file))
        limits.check_text(self._text, self._place)
        try:
            super().__init__(_context(), self._text, self._file)
            return self.parse_module()
        except ParseError as error:
            raise PaddlefxError(error.msg, self._place(error.span.start)) from None
        except _SYMPTOMS as error:
            raise PaddlefxError(f"malformed text: {error}", self._place(self.pos)) from None

    def _check_version(self) -> None:
        """Done on the text, because a later format may not even parse."""
        found = _VERSION.search(self._text)
        if found and int(found[1]) > FORMAT_VERSION:
            message = f"this file has format {found[1]}, and this paddlefx reads up to"
            raise PaddlefxError(
                f"{message} {FORMAT_VERSION}: upgrade it", self._place(found.start(1))
            )

    def _consume_token(self, expected_kind: MLIRTokenKind | None = None) -> MLIRToken:
        consumed = super()._consume_token(expected_kind)
        # xDSL prints text outside ASCII as escapes, and then takes those for raw bytes.
        if self._current_token.kind is MLIRTokenKind.BYTES_LIT:
            self._current_token.kind = MLIRTokenKind.STRING_LIT
        return consumed

    def _parse_alias_def(self) -> None:
        """An alias cannot use another, or a few lines could stand for gigabytes."""
        earlier, self.attribute_aliases = self.attribute_aliases, {}
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        earlier.update(self.attribute_aliases)
        self.attribute_aliases = earlier

    def parse_operation(self) -> Operation:
        place = self._place(self.pos)
        operation = super().parse_operation()
        self._places[operation] = place
        return operation

    def parse_optional_location(self) -> builtin.LocationAttr | None:
        location = super().parse_optional_location()
        # Tells a written `loc(unknown)` from no location, for which the op's own line stands in.
        return _WRITTEN_UNKNOWN if isinstance(location, builtin.UnknownLoc) else location

    def origin(self, operation: Operation) -> Origin:
        location = operation.location
        if isinstance(location, builtin.UnknownLoc) and location is not _WRITTEN_UNKNOWN:
            return self._places[operation]
        return origin_of(location)

    @contextmanager
    def blaming(self, operation: Operation) -> Iterator[None]:
        place = self._places[operation]
        try:
            yield
        except PaddlefxError as error:
            raise error if error.origin.file else InvalidOp(error.message, place) from None
        except _SYMPTOMS as error:
            raise InvalidOp(f"{operation.name} is malformed: {error}", place) from None

    def _place(self, position: int) -> Origin:
        last, start, line = self._last_placed
        if position < last:
            last, start, line = 0, 0, self._first_line
        start = self._text.rfind("\n", last, position) + 1 or start
        line += self._text.count("\n", last, position)
        self._last_placed = position, start, line
        return Origin(self._file, line, position - start + 1)


_WRITTEN_UNKNOWN = builtin.UnknownLoc()


def _context() -> Context:
    context = Context()
    for dialect in (builtin.Builtin, func.Func, arith.Arith, tensor.Tensor):
        context.load_dialect(dialect)
    context.load_attr_or_type(LiteralAttr)
    for op in OPS.values():
        context.load_op(op.operation_class)
    return context
