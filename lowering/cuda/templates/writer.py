"""Writes the text of one Triton kernel, a statement for each value."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from paddlefx.lowering.loops.buffers import Buffer
from paddlefx.paddle_dialect import DType, Size
from paddlefx.paddle_dialect.sizes.expressions import exact_quotient, terms_of

Shape: TypeAlias = tuple[int, ...]
"""Rows and columns, or nothing for a scalar."""


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{dtype}"


@dataclass(frozen=True)
class Block:
    """A value in a kernel: a scalar, or a block of elements. Its operators work on indices."""

    writer: KernelWriter = field(compare=False, repr=False)
    text: str
    shape: Shape = ()
    masks: frozenset[Block] = frozenset()
    """Its elements mean something only where all of these hold."""

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: Block | Size) -> Block:
        return self._apply("+", other, neutral="0")

    def __mul__(self, other: Block | Size) -> Block:
        return self._apply("*", other, neutral="1")

    def __floordiv__(self, other: Size) -> Block:
        return self._apply("//", other, neutral="1")

    def __mod__(self, other: Size) -> Block:
        return self._apply("%", other)

    def _apply(self, operator: str, other: Block | Size, neutral: str = "") -> Block:
        right = other if isinstance(other, Block) else self.writer.size(other)
        if right.text == neutral or (self.text == "0" and operator != "+"):
            return self
        if self.text == neutral and operator != "//":
            return right
        return self.writer.let(f"{{}} {operator} {{}}", self, right)

    def spread(self, shape: Shape) -> Block:
        if shape == self.shape:
            return self
        return self.writer.let(f"tl.broadcast_to({{}}, {shape})", self, shape=shape)

    def under(self, masks: Iterable[Block]) -> Block:
        return replace(self, masks=frozenset(masks))


def joint_shape(blocks: Iterable[Block]) -> Shape:
    return tuple(map(max, zip(*(block.shape for block in blocks if block.shape), strict=True)))


def joint_masks(blocks: Iterable[Block]) -> frozenset[Block]:
    return frozenset[Block]().union(*(block.masks for block in blocks))


class Carried:
    """A variable that a loop carries. Triton wants it to keep its shape."""

    def __init__(self, initial: Block) -> None:
        self._variable = initial.writer.fresh("{}", initial)

    @property
    def value(self) -> Block:
        return self._variable.writer.fresh("{}", self._variable)

    @value.setter
    def value(self, new: Block) -> None:
        new.writer.do("{} = {}", self._variable, new.spread(self._variable.shape))


class Faults:
    """Stands for the word in which a kernel notes a failed check."""


class FaultCode:
    """Stands for the number that a launch notes for its first message. The next is one less."""


Operand: TypeAlias = Buffer | Size | type[Faults] | type[FaultCode]


class KernelWriter:
    """Addresses and sizes become parameters as the code needs them, so equal layers share a text.

    Nothing that a user wrote goes into the text.
    """

    def __init__(self, name: str, is_wide: bool, messages: list[str]) -> None:
        self.name, self.is_wide = name, is_wide
        self.operands: dict[Operand, str] = {}
        """The type of each parameter, as Triton's signatures spell it."""

        self.messages = messages
        self._combiners: dict[str, str] = {}
        self._lines: list[str] = []
        self._known: ChainMap[str, str] = ChainMap()

    def let(self, template: str, *operands: Block, shape: Shape | None = None) -> Block:
        """The value of an expression, which is computed once however often it is asked for."""
        text = template.format(*operands)
        if text not in self._known:
            self._known[text] = self.fresh(template, *operands).text
        shape = joint_shape(operands) if shape is None else shape
        return Block(self, self._known[text], shape, joint_masks(operands))

    def fresh(self, template: str, *operands: Block) -> Block:
        name = f"v{len(self._lines)}"
        self.do(f"{name} = {template}", *operands)
        return Block(self, name, joint_shape(operands), joint_masks(operands))

    def do(self, template: str, *operands: Block) -> None:
        self._lines.append("    " * len(self._known.maps) + template.format(*operands))

    @contextmanager
    def loop(self, count: Size, is_unrolled: bool = False) -> Iterator[Block]:
        if count == 1:
            yield self.size(0)
            return
        counter, function = f"i{len(self._lines)}", "tl.static_range" if is_unrolled else "range"
        with self.nested(f"for {counter} in {function}({{}}):", self.size(count)):
            yield self.index(counter)

    @contextmanager
    def nested(self, heading: str, *operands: Block) -> Iterator[None]:
        self.do(heading, *operands)
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def index(self, text: str, shape: Shape = ()) -> Block:
        """An integer of Triton's own making, in the width of this kernel's indices."""
        return self.let(f"cast({text}, tl.int64)" if self.is_wide else text, shape=shape)

    def size(self, size: Size) -> Block:
        if isinstance(size, int):
            # Offsets may wrap round on their way, as long as they end up in range.
            half = 1 << (63 if self.is_wide else 31)
            return Block(self, str((size + half) % (2 * half) - half))
        # Triton vectorizes only if it sees that strides and bounds are multiples of something.
        factor = math.gcd(*terms_of(size).values())
        rest = exact_quotient(size, factor)
        assert rest is not None
        return self._parameter(rest, "i64" if self.is_wide else "i32") * factor

    def pointer(self, buffer: Buffer) -> Block:
        dtype = DType.INT8 if buffer.dtype is DType.BOOL else buffer.dtype
        kind = "bf" if dtype is DType.BFLOAT16 else "fp" if dtype.is_float else "i"
        return self._parameter(buffer, f"*{kind}{8 * dtype.itemsize}")

    def _parameter(self, operand: Operand, type: str) -> Block:
        self.operands.setdefault(operand, type)
        return Block(self, f"a{list(self.operands).index(operand)}")

    def all_of(self, conditions: Iterable[Block]) -> Block | None:
        parts = sorted({each.text: each for each in conditions}.values(), key=str)
        if len(parts) < 2:
            return next(iter(parts), None)
        return self.let(" & ".join(["{}"] * len(parts)), *parts)

    def fail(self, condition: Block, message: str) -> None:
        """Have the call raise when it ends, if the condition holds anywhere."""
        if message not in self.messages:
            self.messages.append(message)
        code = self._parameter(FaultCode, "i32") + -self.messages.index(message)
        where = self.all_of([condition, *condition.masks])
        assert where is not None
        word = self._parameter(Faults, "*i32").spread(where.shape)
        self.do('tl.atomic_max({}, {}, mask={}, sem="relaxed")', word, code, where)

    def return_after_a_fault(self) -> None:
        """Do nothing more if an earlier kernel's check has failed."""
        with self.nested("if tl.load({}) != 0:", self._parameter(Faults, "*i32")):
            self.do("return")

    def combiner(self, template: str) -> str:
        """The name of a function of two values, for `reduce` and `associative_scan`."""
        return self._combiners.setdefault(template, f"combine{len(self._combiners)}")

    def finish(self) -> str:
        """The definitions. Whoever runs them supplies the names that `definitions.define` lists."""
        functions = [
            f"def {name}(a, b):\n    return {template.format('a', 'b')}"
            for template, name in self._combiners.items()
        ]
        parameters = ", ".join(f"a{index}" for index in range(len(self.operands)))
        functions.append("\n".join([f"def {self.name}({parameters}):", *self._lines]))
        return "\n\n".join(f"@jit\n{function}\n" for function in functions)
