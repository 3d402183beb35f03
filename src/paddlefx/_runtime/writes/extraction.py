"""Finds the writes in a graph's updates: the inverse of the tracer's functionalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from paddlefx._runtime.writes.assignments import Assignment, whole
from paddlefx._runtime.writes.views import Path, Pick, Reshape, Slice, Step, extended, steps_of
from paddlefx._runtime.writes.writing_ops import (
    assignments_of,
    pick_of,
    selected_by,
    written_operand,
)
from paddlefx.lowering.writes import Stride, Write
from paddlefx.paddle_dialect import Graph, Node, Tensor, ops
from paddlefx.paddle_dialect.ir.graph import State
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.ir.subgraph import backward_slice
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.ranges import Range
from paddlefx.paddle_dialect.patterns.rewriting import erase_if_dead
from paddlefx.paddle_dialect.sizes.expressions import symbols_of
from paddlefx.paddle_dialect.support.errors import InvalidOp


def extract_writes(
    graph: Graph, *, reads_versions: bool = False, is_differentiated: bool = False
) -> tuple[Graph, tuple[Write, ...]]:
    """A graph without updates, whose outputs are followed by what the writes store, and where.

    With `reads_versions`, it reads a state that was written from a version. Otherwise it computes
    that in a copy, and any back end can run it.
    """
    if not graph.updates:
        return graph, ()
    graph = rebuild(graph)
    analysis = _Analysis(graph, is_differentiated)
    histories = {state: analysis.history(state, new) for state, new in graph.updates.items()}
    results, writes = graph.outputs, dict[Assignment, Write]()

    def result(tensor: Tensor) -> int:
        results.append(tensor)
        return len(results) - 1

    for state, history in histories.items():
        for each in history:
            index = tuple(
                Stride(entry.first, entry.step) if isinstance(entry, Range) else result(entry)
                for entry in each.index
            )
            values, mask = result(each.values), result(each.mask) if each.mask else None
            writes[each] = Write(state, index, values, each.accumulates, each.may_repeat, mask)
    graph.set_outputs(results)
    graph.erase_dead_nodes()
    if reads_versions:
        for each, version in _read_versions(graph, analysis, set(writes)).items():
            writes[each] = replace(writes[each], version=graph.inputs.index(version))
    return graph, tuple(writes.values())


@dataclass(frozen=True)
class _Alias:
    """A tensor equals the view at `path` of a state, had that been given these writes."""

    state: State
    writes: tuple[Assignment, ...] = ()
    path: Path = ()


class _Analysis:
    """Emits each write's assignment beside it. Those that come to nothing are dead code."""

    def __init__(self, graph: Graph, is_differentiated: bool) -> None:
        self._graph, self._is_differentiated = graph, is_differentiated
        inputs, parameters = graph.inputs, graph.parameters
        self._known_symbols = {
            size for x in inputs for size in (x.shape if isinstance(x, Tensor) else [x])
        }
        self.aliases: dict[Tensor, _Alias] = {}
        self.written: list[Node] = []
        for state in graph.updates:
            given = inputs[state] if isinstance(state, int) else parameters.get(state)
            if isinstance(given, Tensor) and given.ndim:
                self.aliases[given] = _Alias(state)
        for node in self._nodes():
            with graph.building(before=node):
                self._visit(node)

    def history(self, state: State, new: Tensor) -> tuple[Assignment, ...]:
        alias = self.aliases.get(new)
        if alias and alias.state == state and not alias.path:
            return alias.writes
        return (Assignment(whole(new.shape), new),)

    def _nodes(self) -> Iterator[Node]:
        """Composite views of a state are decomposed on the way. Others stay, for the fusions."""
        pending = list(self._graph.nodes())[::-1]
        while pending:
            node = pending.pop()
            is_view = Trait.VIEW in node.op.traits or node.op is ops.set_value
            if not (is_view and node.op.is_composite and node.operands[0] in self.aliases):
                yield node
                continue
            operands = set(node.operands)
            with self._graph.building(before=node):
                (result,) = node.decompose(node.arguments)
            self._graph.replace(node.result, result)
            self._graph.erase(node)
            pending += reversed(backward_slice([result], operands.__contains__).nodes)

    def _visit(self, node: Node) -> None:
        if not node.operands or any(0 in result.shape for result in node.results):
            return
        if (alias := self.aliases.get(node.operands[0])) and (steps := steps_of(node)) is not None:
            self.aliases[node.result] = replace(alias, path=extended(alias.path, *steps))
        elif (x := written_operand(node)) and (alias := self.aliases.get(x)):
            is_alike = (node.result.shape, node.result.dtype) == (x.shape, x.dtype)
            if is_alike and (writes := self._writes_after(node, alias)) is not None:
                self.aliases[node.result] = replace(alias, writes=writes)
                self.written.append(node)

    def _writes_after(self, node: Node, alias: _Alias) -> tuple[Assignment, ...] | None:
        if node.op is ops.set_value_with_tensor and any(r.count == 0 for r in selected_by(node)):
            return alias.writes
        if (writes := self._put_back(node, alias)) is not None:
            return writes
        try:
            found = assignments_of(node, self._is_differentiated)
        except InvalidOp:  # so will Paddle's kernel say, in its own words
            return None
        if found is None:
            return None
        lifted = (self._lift(each, alias.path) for each in found if 0 not in each.values.shape)
        return *alias.writes, *lifted

    def _put_back(self, node: Node, alias: _Alias) -> tuple[Assignment, ...] | None:
        """The writes to a view, if this op only returns that view to where it came from."""
        step: Step
        if node.op is ops.set_value_with_tensor:
            step, part = Slice(node.result.shape, selected_by(node)), node["values"]
            shape = tuple(each.count for each in step.ranges)
        elif node.op is ops.where and (pick := pick_of(*node.operands)):
            axis, index, part = pick
            step, shape = Pick(axis, node.result.shape[axis], index), part.shape
        else:
            return None
        inner = self.aliases.get(part)
        if not inner or (inner.state, inner.writes[: len(alias.writes)]) != (
            alias.state,
            alias.writes,
        ):
            return None
        is_same_place = extended(inner.path, Reshape(part.shape, shape)) == extended(
            alias.path, step
        )
        return inner.writes if is_same_place else None

    def _lift(self, write: Assignment, path: Path) -> Assignment:
        for step in reversed(path):
            write = step.lift(write)
        write = write.forwards()
        # The caller must be able to tell where a range starts from the inputs alone.
        starts = ((axis, symbols_of(part.first)) for axis, part in write.ranges.items())
        return write.spelled_out([axis for axis, used in starts if not used <= self._known_symbols])


def _read_versions(
    graph: Graph, analysis: _Analysis, stored: set[Assignment]
) -> dict[Assignment, Tensor]:
    """Replaces each op that makes a state's next value. Gives the version after each write."""
    versions: dict[Assignment, Tensor] = {}
    inputs = graph.inputs
    # From the last, so that a value which only the next write reads needs no version.
    for node in reversed(analysis.written):
        if node.is_erased:
            continue
        alias = analysis.aliases[node.result]
        if alias.writes and alias.writes[-1] in stored:
            state, last = inputs[int(alias.state)], alias.writes[-1]
            assert isinstance(state, Tensor)
            if last not in versions:
                versions[last] = graph.add_input(state.shape, state.dtype)
            view = versions[last]
            with graph.building(before=node):
                for step in alias.path:
                    view = step.emit(view)
            graph.replace(node.result, view)
            erase_if_dead([node])
    return versions
