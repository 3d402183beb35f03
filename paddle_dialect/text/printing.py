"""Graphs as MLIR text."""

import functools
import io
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.dialects import builtin, func
from xdsl.ir import Attribute, Operation, Region
from xdsl.printer import Printer

from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.ir.node import location_of, origin_of
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.sizes.expressions import Symbol
from paddlefx.paddle_dialect.support.interrupts import tolerating
from paddlefx.paddle_dialect.text.syntax import LiteralAttr, PaddleOperation

FORMAT_VERSION = 1


class _LocatingPrinter(Printer):
    """Prints the locations of our ops only; xDSL's own switch also prints every unknown one."""

    def __init__(self, stream: io.StringIO) -> None:
        super().__init__(stream)
        self._relative = functools.cache(_relative)

    def print_op(self, op: Operation) -> None:
        super().print_op(op)
        if isinstance(op, PaddleOperation):
            self.print_string(" ")
            origin = origin_of(op.location)
            file = self._relative(origin.file)
            self.print_attribute(location_of(replace(origin, file=file)))


def _relative(file: str) -> str:
    """Text gets passed on, and an absolute path tells of its author's name and machine."""
    path = Path(file)
    if not path.is_absolute():
        return file
    roots = [folder for folder in path.parents if folder.name in ("site-packages", "dist-packages")]
    above_home = Path(os.path.expanduser("~"), "..").resolve()
    with tolerating(OSError):  # the working folder may be gone
        here = Path.cwd()
        roots += [here] if here in path.parents and not above_home.is_relative_to(here) else []
    return str(path.relative_to(roots[0])) if roots else path.name


def print_operation(operation: Operation, locations: bool = False) -> str:
    stream = io.StringIO()
    (_LocatingPrinter if locations else Printer)(stream).print_op(operation)
    return stream.getvalue() + "\n"


def print_graph(graph: Graph) -> str:
    return print_operation(function_of(graph))


def print_graphs(graphs: Sequence[Graph], locations: bool = True, **marks: Any) -> str:
    attributes = _attributes({"version": FORMAT_VERSION, **marks})
    module = builtin.ModuleOp([function_of(graph) for graph in graphs], attributes)
    return print_operation(module, locations)


def function_of(graph: Graph) -> func.FuncOp:
    """A `func.func` that holds a copy of the graph, with every type up to date."""
    graph = rebuild(graph)
    results: list[dict[str, Any]] = [{} for _ in graph.outputs]
    results += [{"updates": state} for state in graph.updates]
    function = func.FuncOp(
        graph.name,
        (graph.block.arg_types, [result.value.type for result in graph.results]),
        Region(graph.block),
        arg_attrs=_attribute_lists(_input_marks(graph)),
        res_attrs=_attribute_lists(results),
    )
    function.attributes |= _attributes(graph.marks.function)
    return function


def _input_marks(graph: Graph) -> list[dict[str, Any]]:
    shapes = [given.shape if isinstance(given, Tensor) else () for given in graph.inputs]
    uses = Counter(size for shape in shapes for size in shape if isinstance(size, Symbol))
    shared = {size: f"s{n}" for n, size in enumerate(s for s in uses if uses[s] > 1)}
    every = []
    for index, (name, shape) in enumerate(zip(graph.input_names, shapes, strict=True)):
        marks = dict(graph.marks.inputs.get(index, {}))
        # MLIR keeps the name of a value only if it is an identifier with no numbered ending.
        if name and (
            re.search(r"^\d|\W|_\d+$", name, re.ASCII) or graph.input_names.count(name) > 1
        ):
            marks["name"] = name
        if any(size in shared for size in shape):
            marks["sizes"] = tuple(shared.get(s) if isinstance(s, Symbol) else None for s in shape)
        every.append(marks)
    return every


def _attribute_lists(
    marks: Sequence[Mapping[str, Any]],
) -> builtin.ArrayAttr[builtin.DictionaryAttr] | None:
    if not any(marks):
        return None
    return builtin.ArrayAttr([builtin.DictionaryAttr(_attributes(each)) for each in marks])


def _attributes(marks: Mapping[str, Any]) -> dict[str, Attribute]:
    return {f"paddle.{name}": _attribute(value) for name, value in marks.items()}


def _attribute(value: Any) -> Attribute:
    if isinstance(value, str):
        return builtin.StringAttr(value)
    return builtin.IntegerAttr(value, 64) if type(value) is int else LiteralAttr(value)
