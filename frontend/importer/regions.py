"""Branches and loops. Each block becomes a function that is handed what it reads from outside."""

from collections.abc import Callable, Sequence

from paddlefx.frontend.importer.saved import SavedBlock, SavedOp
from paddlefx.frontend.importer.scope import BlockScope, Handler, Item
from paddlefx.paddle_dialect import DType, Size, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Callee, leaves, map_leaves
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.ops import control
from paddlefx.paddle_dialect.ops.composing import converted, reshaped
from paddlefx.paddle_dialect.sizes.expressions import Expr
from paddlefx.paddle_dialect.support.errors import require

_MOST_ATTEMPTS = 8
_MOST_REGIONS = 10_000


class _Region:
    """A scope inside another, and the operands that its function must be called with."""

    def __init__(self, outer: BlockScope, kind: str, op: SavedOp) -> None:
        self._outer = outer
        self._op = op
        self._sizes: dict[Size, Size] = {}
        serial = next(outer.shared.serials)
        require(serial < _MOST_REGIONS, "there are too many branches and loops, or too deep")
        self.scope = BlockScope(outer.shared, f"{kind}{serial}")
        self.operands: list[Tensor | Size] = []

    def capture(self, numbers: Sequence[int]) -> None:
        with self.scope.graph.building(self._op.origin):
            for number in numbers:
                self.scope[number] = map_leaves(self._captured, self._outer[number])

    def _captured(self, tensor: Tensor) -> Tensor:
        """Weights and sizes stay what they are, so that the body can fold and reshape by them."""
        if name := self._outer.fixed_parameter(tensor):
            return ops.parameter(name, like=Tensor(tensor.shape, tensor.dtype))
        if (known := self._outer.read(tensor)) is not None and known.size:
            return self._written_out(known, tensor.dtype)
        graph = self.scope.graph
        for size in tensor.shape:
            if isinstance(size, Expr) and size not in self._sizes:
                self._sizes[size] = graph.sizes.dimension()
        self.operands.append(tensor)
        return graph.add_input([self._sizes.get(size, size) for size in tensor.shape], tensor.dtype)

    def _written_out(self, known: Array, dtype: DType) -> Tensor:
        parts = tuple(ops.full((1,), self._number(number), dtype) for number in known.flat)
        return reshaped(ops.concat(parts), known.shape)

    def _number(self, number: Size | float) -> Size | float:
        if not isinstance(number, Expr):
            return number
        if number in self._sizes:
            return self._sizes[number]
        self.operands.append(number)
        return self.scope.graph.add_size_input(self.scope.graph.sizes.integer())

    def finish(self, outputs: Sequence[Tensor], models: Sequence[Tensor]) -> Callee:
        graph = self.scope.graph
        with graph.building(self._op.origin):
            graph.set_outputs(list(map(_conformed, outputs, models)))
        graph.erase_dead_nodes()
        return Callee(graph.name, graph)


def _conformed(x: Tensor, model: Tensor) -> Tensor:
    """Where a variable is undefined on one path, Paddle puts one element of any rank and dtype."""
    return converted(x if x.ndim == model.ndim else ops.reshape(x, (1,) * model.ndim), model.dtype)


def _substance(x: Tensor) -> tuple[bool, bool, int]:
    """Of the values that a variable has on two paths, the greater is not such a dummy."""
    return x.numel != 1, x.producer is None or x.producer.op is not ops.full, x.ndim


def _run(scope: BlockScope, block: SavedBlock) -> list[Item]:
    """Import a block's ops, and return what it yields."""
    if not block.ops or block.ops[-1].name != "cf.yield":
        scope.run(block.ops)
        return []
    scope.run(block.ops[:-1])
    return scope.operands(block.ops[-1])


def _tensors(items: Sequence[Item]) -> list[Tensor]:
    require(None not in items, "a value that it passes on is missing")
    return list(leaves(list(items)))


def _regrouped(models: Sequence[Item], tensors: Sequence[Tensor]) -> list[Item]:
    rest = iter(tensors)
    return [map_leaves(lambda _: next(rest), model) for model in models]


def _common_type(scope: BlockScope, a: Tensor, b: Tensor) -> Tensor:
    """Keeps the dimensions that are the same constant in both."""
    pairs = zip(a.shape, b.shape, strict=True)
    fresh = scope.graph.sizes.dimension
    return Tensor([x if isinstance(x, int) and x == y else fresh() for x, y in pairs], a.dtype)


def _branch(
    scope: BlockScope,
    op: SavedOp,
    condition: Tensor,
    reads: Sequence[int],
    build: Callable[[BlockScope, bool], list[Item]],
) -> list[Item]:
    """Emit a `paddle.if`, whose sides `build` fills."""
    regions = [_Region(scope, kind, op) for kind in ("then", "else")]
    sides = []
    for region, holds in zip(regions, (True, False), strict=True):
        region.capture(reads)
        sides.append(build(region.scope, holds))
    first, second = map(_tensors, sides)
    require(len(first) == len(second), "its blocks yield different things")
    models = [max(pair, key=_substance) for pair in zip(first, second, strict=True)]
    then, otherwise = regions[0].finish(first, models), regions[1].finish(second, models)
    pairs = zip(then.graph.outputs, otherwise.graph.outputs, strict=True)
    like = tuple(_common_type(scope, a, b) for a, b in pairs)
    results = control.if_(condition, then, otherwise, tuple(regions[0].operands), like=like)
    return _regrouped(sides[0], results)


def _truth(scope: BlockScope, number: int) -> tuple[Tensor, bool | None]:
    """A condition, and its value if that is known already."""
    condition = converted(scope.tensor(number), DType.BOOL)
    known = scope.read(condition)
    return condition, None if known is None else bool(known.item())


def _if(scope: BlockScope, op: SavedOp) -> Sequence[Item]:
    (number,), (then, otherwise) = op.operands, op.blocks
    condition, known = _truth(scope, number)
    if known is not None:
        return _run(scope, then if known else otherwise)
    # A result that one side leaves undefined has a dummy there, whose type may differ.
    needed = [i for i, value in enumerate(op.results) if scope.usage.is_needed(value.number)]
    written = scope.usage.writes(op.blocks)

    def build(inner: BlockScope, holds: bool) -> list[Item]:
        yielded = _run(inner, then if holds else otherwise)
        return [*(inner[number] for number in written), *(yielded[i] for i in needed)]

    results = _branch(scope, op, condition, scope.usage.reads(op.blocks), build)
    for number, item in zip(written, results, strict=False):
        scope[number] = item
    by_position = dict(zip(needed, results[len(written) :], strict=True))
    return [by_position.get(position) for position in range(len(op.results))]


def _select_input(scope: BlockScope, op: SavedOp) -> Sequence[Item]:
    """How a legacy program joins the two sides of a branch."""
    number, *choices = op.operands
    require(len(choices) == 2, "it must choose between two values")
    condition, known = _truth(scope, number)
    if known is not None:
        return [scope[choices[known]]]
    reads = list(dict.fromkeys(map(scope.usage.variable, choices)))
    return _branch(scope, op, condition, reads, lambda inner, holds: [inner[choices[holds]]])


def _while(scope: BlockScope, op: SavedOp) -> Sequence[Item]:
    (number, *starts), written = op.operands, scope.usage.writes(op.blocks)
    initial = [scope[each] for each in (*starts, *written)]
    carried = _tensors(initial)
    like = [_common_type(scope, tensor, tensor) for tensor in carried]
    # The body is imported again until the types that go in are those that come out.
    for _ in range(_MOST_ATTEMPTS):
        region = _Region(scope, "loop", op)
        condition, *nexts = _loop_body(region, op, _regrouped(initial, like))
        require(len(nexts) == len(like), "its body yields other things than it takes")
        widened = [_widened(scope, old, new) for old, new in zip(like, nexts, strict=True)]
        if [tensor.type for tensor in widened] == [tensor.type for tensor in like]:
            break
        like = widened
    body = region.finish([condition, *nexts], [condition, *like])
    first, operands = tuple(map(_conformed, carried, like)), tuple(region.operands)
    lasts = control.while_(_truth(scope, number)[0], body, first, operands, like=tuple(like))
    results = _regrouped(initial, lasts)
    for each, item in zip(written, results[len(starts) :], strict=True):
        scope[each] = item
    return results[: len(starts)]


def _widened(scope: BlockScope, old: Tensor, new: Tensor) -> Tensor:
    """A type for a loop's variable that suits its value before the body and after."""
    if new.numel == 1 and old.ndim != new.ndim:
        return Tensor(old.shape, new.dtype)
    return _common_type(
        scope, new, old if old.ndim == new.ndim else Tensor([1] * new.ndim, new.dtype)
    )


def _loop_body(region: _Region, op: SavedOp, likes: list[Item]) -> list[Tensor]:
    """Import the body, and return the next condition and the next value of each variable."""
    (block,), inner = op.blocks, region.scope
    written = inner.usage.writes(op.blocks)

    def add_input(like: Tensor) -> Tensor:
        return inner.graph.add_input(_common_type(inner, like, like).shape, like.dtype)

    variables = [*(argument.number for argument in block.arguments), *written]
    for number, like in zip(variables, likes, strict=True):
        inner[number] = map_leaves(add_input, like)
    region.capture([number for number in inner.usage.reads(op.blocks) if number not in written])
    return _tensors([*_run(inner, block), *(inner[number] for number in written)])


def _assert(scope: BlockScope, op: SavedOp) -> Sequence[Item]:
    condition, known = _truth(scope, op.operands[0])
    return () if known else control.assert_(condition)


HANDLERS: dict[str, Handler] = {
    "if": _if,
    "while": _while,
    "select_input": _select_input,
    "assert": _assert,
}
