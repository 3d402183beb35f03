"""Adding to a Paddle program the ops that its Python API cannot build.

A CPU build refuses to build the ops of GPU kernels, but it loads any op from a file. So each one is
written out alone in Paddle's JSON format, loaded, and moved into the program.
"""

import functools
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from paddle import _C_ops
from paddle.base import core

from paddlefx.lowering.paddle.selection import FusedCall
from paddlefx.paddle_dialect import DType, Tensor
from paddlefx.paddle_dialect.ir.arguments import leaves

Block: TypeAlias = Any
Value: TypeAlias = Any
Json: TypeAlias = dict[str, Any]

_ELEMENT_TYPES = {
    DType.BOOL: "bool",
    DType.UINT8: "ui8",
    DType.INT8: "i8",
    DType.INT16: "i16",
    DType.INT32: "i32",
    DType.INT64: "i64",
    DType.FLOAT16: "f16",
    DType.BFLOAT16: "bf16",
    DType.FLOAT32: "f32",
    DType.FLOAT64: "f64",
    DType.COMPLEX64: "c64",
    DType.COMPLEX128: "c128",
}
_ATTRIBUTE_TYPES: dict[type, str] = {bool: "bool", int: "i32", float: "f32", str: "str"}
_ABSENT = {"%": 0}
_NO_TYPE = {"#": "NULL"}


@dataclass(frozen=True)
class Schema:
    """An op's names, in the order in which Paddle wants them."""

    operands: tuple[str, ...]
    attributes: tuple[str, ...]
    results: tuple[str, ...]


@functools.cache
def schema_of(name: str) -> Schema:
    program = load_ops([{"#": f"1.{name}", "A": [], "I": [], "O": []}])
    (op,) = program.global_block().ops
    names = op.get_input_names(), op.get_attr_names(), op.get_output_names()
    return Schema(*map(tuple, names))


def load_ops(ops: Sequence[Json]) -> Any:
    """A program of these ops. It must outlive every use of them."""
    block = {"#": "block_0", "args": [], "ops": ops}
    document = {
        "base_code": {"magic": "pir", "trainable": True, "version": 4},
        "program": {"regions": [{"#": "region_0", "blocks": [block]}]},
    }
    program = core.pir.Program()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ops.json")
        path.write_text(json.dumps(document))
        core.deserialize_pir_program(str(path), program)
    return program


def dimensions(tensor: Tensor) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in tensor.shape]


def add_parameter(block: Block, name: str, like: Tensor) -> Value:
    result = {"%": 1, "TT": _type(like)}
    flags = {"A": [0, 1, 0, name], "OA": [1, 1, 0], "DA": [], "QA": []}
    op = _add(block, {"#": "p", "O": result, **flags})
    block.move_op(op, 0)  # before any branch or loop that is still being filled
    return op.result(0)


def add_fused_call(
    fused: FusedCall, arguments: Mapping[str, Any], results: Sequence[Tensor]
) -> list[Value]:
    """Add the call of a fused kernel, and return those of its results that the fused op has."""
    kernel, schema = fused.kernel, schema_of(fused.kernel.name)
    unknown = arguments.keys() - {*schema.operands, *schema.attributes}
    assert not unknown, f"{kernel.name} takes no {sorted(unknown)}"
    operands = [_operand(arguments.get(name)) for name in schema.operands]

    # The executor sizes the scratch space itself when it runs the op.
    scratch = _type(Tensor([0], results[0].dtype))
    types = dict.fromkeys(schema.results, scratch)
    types |= {name: _list_type([scratch] * count) for name, count in fused.scratch_lists.items()}
    types |= dict.fromkeys(kernel.absent_results, _NO_TYPE)
    types |= dict(zip(kernel.returns, map(_type, results), strict=True))

    attributes = [{"N": name, "AT": _attribute(arguments[name])} for name in schema.attributes]
    block = core.pir.get_current_insertion_point().block()
    op = _add(block, _op(f"1.{kernel.name}", operands, list(types.values()), attributes), operands)
    return [op.result(schema.results.index(name)) for name in kernel.returns]


def add_in_float16(add: Callable[[], Any], halves: Sequence[Value]) -> list[Value]:
    """Add one op on float16 values, which a CPU build refuses unless it has a kernel for them.

    The op is the same in any dtype, so the values pass for float32 while `add` builds it.
    """
    try:
        for value in halves:
            set_dtype(value, DType.FLOAT32)
        return list(leaves(add()))
    finally:
        for value in halves:
            set_dtype(value, DType.FLOAT16)


def set_dtype(value: Value, dtype: DType) -> None:
    value.set_type(core.pir.create_shaped_type(_scalar_type(dtype), value.shape))


@functools.cache
def _scalar_type(dtype: DType) -> Any:
    program = load_ops([_op("1.data", [], [_type(Tensor([], dtype))], [])])
    return program.global_block().ops[0].result(0).type()


def _operand(given: Any) -> Value:
    return _C_ops.builtin_combine(given) if isinstance(given, list) else given


def _op(name: str, operands: Sequence[Value], types: list[Json], attributes: list[Json]) -> Json:
    results = [{"%": number, "TT": each} for number, each in enumerate(types, 1)]
    return {"#": name, "A": attributes, "I": [_ABSENT] * len(operands), "O": results, "OA": []}


def _add(block: Block, description: Json, operands: Sequence[Value] = ()) -> Any:
    program = load_ops([description])
    (op,) = program.global_block().ops
    block.move_op_to_block_end(op)
    for index, operand in enumerate(operands):
        if operand is not None:
            op.operand(index).set_source(operand)
    return op


def _type(tensor: Tensor) -> Json:
    element = {"#": f"0.t_{_ELEMENT_TYPES[tensor.dtype]}"}
    return {"#": "0.t_dtensor", "D": [element, dimensions(tensor), "NCHW", [], 0]}


def _list_type(members: list[Json]) -> Json:
    return {"#": "0.t_vec", "D": members}


def _attribute(value: object) -> Json:
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [_attribute(item) for item in value]}
    return {"#": f"0.a_{_ATTRIBUTE_TYPES[type(value)]}", "D": value}
