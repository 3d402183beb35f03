"""MLIR text to verified graphs. Every error names its line and column."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects import arith, builtin, func, tensor
from xdsl.ir import Attribute, Operation, SSAValue

from paddlefx.paddle_dialect.ir.arguments import Callee, FunctionName, leaves, map_leaves
from paddlefx.paddle_dialect.ir.definition import DECLARED
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.graph import Graph, State
from paddlefx.paddle_dialect.ir.module import Module
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ir.weights import Stored, Weights
from paddlefx.paddle_dialect.ops.structural import parameter
from paddlefx.paddle_dialect.sizes.environment import require_equal
from paddlefx.paddle_dialect.sizes.expressions import Size
from paddlefx.paddle_dialect.sizes.index_values import ARITHMETIC, SIZE_OPS
from paddlefx.paddle_dialect.support.errors import InvalidOp, require
from paddlefx.paddle_dialect.text import limits
from paddlefx.paddle_dialect.text.operation_parser import TextParser
from paddlefx.paddle_dialect.text.syntax import LiteralAttr, PaddleOperation


def parse(
    text: str, file: str = "<text>", weights: Weights | None = None, first_line: int = 1
) -> Module:
    """Parse and verify a module. The parameters that `weights` holds are checked against it."""
    parser = TextParser(text, file, first_line)
    module = parser.parse_checked()
    weights = Weights() if weights is None else weights
    graphs: dict[str, Graph] = {}
    depths: dict[str, int] = {}
    for function in module.ops:
        with parser.blaming(function):
            if not isinstance(function, func.FuncOp):
                raise InvalidOp(f"expected a func.func, not {function.name}")
            name = function.sym_name.data
            require(name not in graphs, f"@{name} is defined twice")
            reader = _FunctionReader(parser, Graph(name, weights), graphs)
            graphs[name] = reader.read(function)
            depths[name] = max((depths[body] + 1 for body in reader.bodies), default=0)
            most = limits.DEEPEST_NESTING
            require(depths[name] <= most, f"branches and loops may be nested up to {most} deep")
    return Module(list(graphs.values()), None if weights else expected_checksum(text))


def expected_checksum(text: str) -> str | None:
    """That of the weights with which the text was printed."""
    found = re.search(r'^[^/\n]*?\bpaddle\.weights\s*=\s*"(\w+)"', text, re.MULTILINE)
    return found[1] if found else None


class _FunctionReader:
    """Builds a graph by calling each parsed op, which is what verifies it."""

    def __init__(self, parser: TextParser, graph: Graph, earlier: Mapping[str, Graph]) -> None:
        self._parser = parser
        self._graph = graph
        self._earlier = earlier
        self._values: dict[SSAValue, Tensor | Size] = {}
        self._parameters: dict[str, Tensor] = {}
        self.bodies: set[str] = set()

    def read(self, function: func.FuncOp) -> Graph:
        require(len(function.body.blocks) == 1, "a function must have exactly one block")
        block = function.body.block
        require(block.arg_types == function.function_type.inputs.data, "the block's types differ")
        self._graph.marks.function = _marks(function.attributes)
        self._read_inputs(block.args, _mark_lists(function.arg_attrs, len(block.args)))
        require(isinstance(block.last_op, func.ReturnOp), "the function does not end in a return")
        for operation in block.ops:
            with self._parser.blaming(operation):
                if isinstance(operation, PaddleOperation):
                    self._read_op(operation)
                elif isinstance(operation, func.ReturnOp) and operation.next_op is None:
                    self._read_return(operation, function)
                else:
                    limits.check_size(size := self._read_size(operation))
                    self._values[operation.results[0]] = size
        return self._graph

    def _value(self, operand: SSAValue) -> Tensor | Size:
        require(operand in self._values, "an operand is used before its definition")
        return self._values[operand]

    def _linked(self, leaf: object) -> object:
        """A function may name only those above it, which rules out recursion."""
        if not isinstance(leaf, FunctionName):
            return leaf
        require(leaf.name in self._earlier, f"{leaf} is not defined above this function")
        self.bodies.add(leaf.name)
        return Callee(leaf.name, self._earlier[leaf.name])

    def _read_inputs(self, arguments: Sequence[SSAValue], every: list[dict[str, Any]]) -> None:
        graph = self._graph
        shared: dict[str, Size] = {}
        for index, (argument, marks) in enumerate(zip(arguments, every, strict=True)):
            name = str(marks.pop("name", argument.name_hint or ""))
            if isinstance(argument.type, builtin.IndexType):
                self._values[argument] = graph.add_size_input(graph.sizes.integer(), name)
                continue
            like = self._tensor_of(argument.type)
            labels = marks.pop("sizes", (None,) * like.ndim)
            require(len(labels) == like.ndim, f"paddle.sizes must have {like.ndim} entries")
            pairs = zip(labels, like.shape, strict=True)
            shape = [shared.setdefault(label, size) if label else size for label, size in pairs]
            self._values[argument] = graph.add_input(shape, like.dtype, name)
            if marks:
                graph.marks.inputs[index] = marks

    def _read_op(self, operation: PaddleOperation) -> None:
        op = operation.definition
        require(
            operation.is_well_formed(), f"{op} has properties or operands that it does not take"
        )
        stored = operation.stored_arguments(self._value)
        arguments = {name: map_leaves(self._linked, tree) for name, tree in stored.items()}
        declared = tuple(map(self._tensor_of, operation.result_types))
        if op.declares_types:
            single = op.annotations[DECLARED] is Tensor and len(declared) == 1
            arguments[DECLARED] = declared[0] if single else declared
        with self._graph.building(self._parser.origin(operation)):
            results = list(leaves(op(**arguments)))
        require(len(results) == len(declared), f"{op} has {len(results)} results")
        for value, written, result in zip(operation.results, declared, results, strict=True):
            limits.check_tensor(result)
            _require_same_type(result, written, f"{op} gives {result.type}, not {value.type}")
            result.value.name_hint = value.name_hint
            self._values[value] = result
        if op is parameter:
            self._check_parameter(arguments["name"], results[0])

    def _check_parameter(self, name: str, like: Tensor) -> None:
        first = self._parameters.setdefault(name, like)
        _require_same_type(like, first, f"the parameter {name!r} is {first.type} further up")
        if name in self._graph.weights and isinstance(weight := self._graph.weights[name], Stored):
            stored = Tensor(weight.value.shape, DType.of_numpy(weight.value.dtype))
            _require_same_type(like, stored, f"the weights hold {name!r} as {stored.type}")

    def _read_size(self, operation: Operation) -> Size:
        is_index = operation.result_types == (builtin.IndexType(),)
        require(type(operation) in SIZE_OPS and is_index, f"{operation.name} is not allowed here")
        operands: list[Any] = [self._value(operand) for operand in operation.operands]
        operation.verify()
        if isinstance(operation, arith.ConstantOp):
            assert isinstance(operation.value, builtin.IntegerAttr)
            return int(operation.value.value.data)
        if isinstance(operation, tensor.DimOp):
            source, axis = operands
            require(
                isinstance(axis, int) and 0 <= axis < source.ndim, f"{source} has no axis {axis}"
            )
            size: Size = source.shape[axis]
            return size
        return ARITHMETIC[type(operation)](*operands)

    def _read_return(self, operation: Operation, function: func.FuncOp) -> None:
        written = function.function_type.outputs.data
        require(operation.operand_types == written, "the function declares other result types")
        outputs: list[Tensor] = []
        updates: dict[State, Tensor] = {}
        every = _mark_lists(function.res_attrs, len(written))
        for operand, marks in zip(operation.operands, every, strict=True):
            result = self._value(operand)
            if not isinstance(result, Tensor):
                raise InvalidOp("a function returns only tensors")
            if (state := marks.get("updates")) is None:
                outputs.append(result)
                continue
            require(state not in updates, f"{state!r} is updated twice")
            updates[state] = result
            self._check_update(state, result)
        self._graph.set_outputs(outputs, updates)

    def _check_update(self, state: State, result: Tensor) -> None:
        if isinstance(state, str):
            return self._check_parameter(state, result)
        old = dict(enumerate(self._graph.inputs)).get(state)
        if not isinstance(old, Tensor):
            raise InvalidOp(f"there is no tensor input {state!r} to update")
        _require_same_type(result, old, f"{result.type} cannot update {old.type}")

    def _tensor_of(self, written: Attribute) -> Tensor:
        if not isinstance(written, builtin.TensorType):
            raise InvalidOp(f"expected a ranked tensor type, not {written}")
        shape = written.get_shape()
        sizes = [self._graph.sizes.dimension() if s == builtin.DYNAMIC_INDEX else s for s in shape]
        limits.check_tensor(like := Tensor(sizes, DType.of_element_type(written.element_type)))
        return like


def _require_same_type(a: Tensor, b: Tensor, message: str) -> None:
    require(a.dtype == b.dtype and a.ndim == b.ndim, message)
    for left, right in zip(a.shape, b.shape, strict=True):
        require_equal(left, right, message)


def _mark_lists(
    lists: builtin.ArrayAttr[builtin.DictionaryAttr] | None, count: int
) -> list[dict[str, Any]]:
    return [{} for _ in range(count)] if lists is None else [_marks(each.data) for each in lists]


def _marks(attributes: Mapping[str, Attribute]) -> dict[str, Any]:
    marks = {}
    for name, attribute in attributes.items():
        value = attribute.value if isinstance(attribute, builtin.IntegerAttr) else attribute
        if not name.startswith("paddle.") or not isinstance(value, _MARK_TYPES):
            raise InvalidOp(f"unknown attribute '{name}'")
        marks[name.removeprefix("paddle.")] = value.data
    return marks


_MARK_TYPES = (builtin.IntAttr, builtin.StringAttr, LiteralAttr)
