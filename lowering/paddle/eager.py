"""A graph as one straight-line Python function of eager kernel calls."""

from collections.abc import Callable, Sequence
from typing import Any

from paddlefx.lowering.paddle.bindings import binding_for
from paddlefx.lowering.paddle.calls import Calls
from paddlefx.lowering.paddle.selection import Selection, select
from paddlefx.lowering.paddle.tensors import DeviceWeights, PaddleTensor, fresh, lenders, to_tensor
from paddlefx.paddle_dialect import Node, Size, Tensor, ops
from paddlefx.paddle_dialect.ir.arguments import Callee, leaves
from paddlefx.paddle_dialect.ir.weights import Stored, Weight
from paddlefx.paddle_dialect.ops import control
from paddlefx.paddle_dialect.ops.structural import constant_array
from paddlefx.paddle_dialect.sizes.expressions import Expr, Symbol, source
from paddlefx.paddle_dialect.support.errors import as_run_time_fault
from paddlefx.paddle_dialect.support.interrupts import propagate_interrupt


def weight_of(node: Node) -> Weight | None:
    """The weight that a parameter or a constant stands for."""
    if node.op is ops.parameter:
        return node.graph.weights[node["name"]]
    array = constant_array(node.result) if node.op is ops.constant else None
    return None if array is None else Stored(array)


class EagerFunction:
    """Called with a graph's inputs, it returns a fresh tensor for each of the graph's results."""

    def __init__(self, selection: Selection, weights: DeviceWeights) -> None:
        writer = _Writer(selection, weights)
        self._places = writer.places
        self._run: Callable[..., list[PaddleTensor]] = writer.function()

    def __call__(self, *inputs: Any) -> list[PaddleTensor]:
        try:
            return self._run(*inputs)
        except Exception as error:
            propagate_interrupt(error)
            step = error.__traceback__ and error.__traceback__.tb_next
            if step and step.tb_lineno in self._places:
                error.add_note(f"in {self._places[step.tb_lineno]}")
            if type(error).__module__.partition(".")[0] in ("builtins", "paddle"):
                as_run_time_fault(error)
            raise


def _steering(node: Node, weights: DeviceWeights) -> Callable[..., Any]:
    """A function of a control-flow op's arguments, with a function of its own for each body."""
    named = [each.graph for each in node.arguments.values() if isinstance(each, Callee)]
    bodies = {body: EagerFunction(select(body, None), weights) for body in named}

    def steer(*given: Any) -> Any:
        arguments = dict(zip(node.op.parameters, given, strict=True))
        results = control.run(node, arguments, lambda body, inputs: bodies[body](*inputs))
        return to_tensor(results[0], weights.place) if node.op is control.magnitudes else results

    return steer


class _Writer:
    """The source holds only names of our own making: everything else is in the namespace."""

    def __init__(self, selection: Selection, weights: DeviceWeights) -> None:
        self._selection = selection
        self._weights = weights
        self._calls = Calls(weights.place)
        self._namespace: dict[str, Any] = {"fresh": fresh, "tensor_of": weights.tensor}
        self._names: dict[Tensor | Symbol, str] = {}
        self._lines: list[str] = []
        self.places: dict[int, str] = {}
        """The op on each line."""

        self._nodes = list(selection.graph.nodes())
        self._returned = set(selection.graph.results)
        operands = dict.fromkeys(operand for node in self._nodes for operand in node.operands)
        self._reread = [operand for operand in operands if operand in self._returned]
        arguments = leaves([list(node.arguments.values()) for node in self._nodes])
        self._unread = {s for leaf in arguments if isinstance(leaf, Expr) for s in leaf.symbols}

    def function(self) -> Any:
        graph = self._selection.graph
        parameters = [f"x{index}" for index in range(len(graph.inputs))]
        self._lines.append(f"def run({', '.join(parameters)}):")
        self._define(graph.inputs, parameters)
        lent = lenders(graph, self._selection.fused_calls)
        kept = {*graph.results, *lent}
        last_use = {t: node for node in self._nodes for t in (*node.operands, *node.results)}
        for node in self._nodes:
            self._step(node)
            if self._reread:
                self._own_early(node, lent)
            for tensor in dict.fromkeys([*node.operands, *node.results]):
                if last_use[tensor] is node and tensor not in kept:
                    self._lines.append(f"del {self._names[tensor]}")
        self._lines.append(f"return fresh({self._list(graph.results)}, {self._list(lent)})")
        exec(compile("\n    ".join(self._lines), "<paddlefx graph>", "exec"), self._namespace)
        return self._namespace.pop("run")

    def _step(self, node: Node) -> None:
        names = [f"v{len(self._lines)}_{index}" for index in range(len(node.results))]
        returns_one = node.op.annotations["return"] is Tensor
        target = names[0] if returns_one else f"[{', '.join(names)}]"
        self._lines.append(f"{target} = {self._call(node)}")
        self.places[len(self._lines)] = f"{node.label} at {node.origin}"
        self._define(node.results, names)

    def _own_early(self, node: Node, lent: Sequence[Tensor]) -> None:
        """Later ops must read the very tensor that is returned, or its hooks miss a gradient."""
        for result in filter(self._returned.__contains__, node.results):
            rivals = [*self._reread, *(lent if result in self._reread else ())]
            rivals = [each for each in rivals if each is not result and each in self._names]
            name = self._names[result]
            self._lines.append(f"[{name}] = fresh([{name}], {self._list(rivals)})")

    def _call(self, node: Node) -> str:
        if (weight := weight_of(node)) is not None:
            return f"tensor_of({self._held(weight)})"
        if node in self._selection.fused_calls:
            function, arguments = binding_for(self._selection.fused_calls[node]), node["arguments"]
        elif node.op in control.OPS:
            function, arguments = _steering(node, self._weights), node.arguments.values()
        else:
            function, arguments = self._calls.function(node), node.arguments.values()
        listed = ", ".join(self._argument(node, argument) for argument in arguments)
        return f"{self._held(function)}({listed})"

    def _argument(self, node: Node, value: object) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(self._argument(node, item) for item in value)}]"
        if isinstance(value, Tensor):
            return self._names[value]
        if isinstance(value, Expr):
            return source(value, self._names.__getitem__)
        if value is None or isinstance(value, int):
            return repr(value)
        return self._held(self._calls.literal(node, value))

    def _define(self, values: Sequence[Tensor | Size], names: Sequence[str]) -> None:
        """Name new values, and read from them the symbols that later ops need."""
        for value, name in zip(values, names, strict=True):
            if not isinstance(value, Tensor):
                self._read(value, name)
                continue
            self._names[value] = name
            for axis, size in enumerate(value.shape):
                self._read(size, f"{name}.shape[{axis}]")

    def _read(self, size: Size, expression: str) -> None:
        if isinstance(size, Symbol) and size in self._unread:
            self._unread.remove(size)
            self._names[size] = f"s{len(self._lines)}"
            self._lines.append(f"{self._names[size]} = {expression}")

    def _held(self, value: object) -> str:
        name = f"k{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def _list(self, tensors: Sequence[Tensor]) -> str:
        return f"[{', '.join(self._names[tensor] for tensor in tensors)}]"
