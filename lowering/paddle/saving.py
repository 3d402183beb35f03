"""Writing a graph as a model that Paddle Inference and `paddle.jit.load` can run."""

import functools
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from paddle import _C_ops
from paddle.base import core

from paddlefx.lowering.paddle.pir_ops import Value
from paddlefx.lowering.paddle.program import NoProgramForm, PirProgram, build_program
from paddlefx.lowering.paddle.program_calls import ProgramCalls, dimension_value, size_value
from paddlefx.lowering.paddle.selection import FusionTarget
from paddlefx.lowering.paddle.tensors import cpu_place, to_tensor
from paddlefx.paddle_dialect import DType, Graph, Tensor, ops
from paddlefx.paddle_dialect.ir.graph import State
from paddlefx.paddle_dialect.ir.weights import Stored
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS, Device
from paddlefx.paddle_dialect.sizes.environment import SizeEnv
from paddlefx.paddle_dialect.sizes.expressions import Symbol
from paddlefx.paddle_dialect.sizes.guards import parse_guard
from paddlefx.paddle_dialect.support import writing
from paddlefx.paddle_dialect.support.file_kinds import Kind, inference_files
from paddlefx.paddle_dialect.support.files import followed, reporting

_COMPARISONS = {"==": _C_ops.equal, "!=": _C_ops.not_equal, ">=": _C_ops.greater_equal}
# Paddle marks a layer's parameters for gradient clipping, even frozen ones. We never do.
_PARAMETER_OF_OURS = re.compile(rb'"#":"p","A":\[0,1,0,')


def save_inference_model(graph: Graph, path: Path, device: Device | None = None) -> None:
    """Write `<path>.json` and `<path>.pdiparams`, or `inference.*` if `path` is a folder.

    The model is for `device`, which need not be present. By default that is a GPU if the graph has
    an op that only a GPU has a kernel for.
    """
    if writing.is_stream(path):
        raise writing.refusal(path, "a Paddle model is two files, which need a prefix or a folder")
    program = inference_program(graph, device or _device_for(graph))
    named, named_weights = inference_files(path)
    with writing.transaction(named) as change:
        weights = change.path.with_suffix(named_weights.suffix)
        if named.is_symlink() and followed(named_weights).resolve() != weights.resolve():
            raise writing.refusal(named, f"this is a link, so {named_weights.name} must be one too")
        _require_own_model(change.path, weights)
        change.stage(change.path, lambda file: file.write_bytes(_serialized(program)))
        change.stage(weights, functools.partial(_write_weights, program))
        change.commit_with(weights)


def _require_own_model(program: Path, weights: Path) -> None:
    """The weights carry no mark, so they are ours only if the program beside them is."""
    if writing.is_stream(program) or writing.is_stream(weights):
        raise writing.refusal(program, "a Paddle model must be two plain files")
    writing.require_replaceable(program, Kind.PADDLE_PROGRAM)
    with reporting("write", weights):
        writing.require_writable(weights)
    if (legacy := program.with_suffix(".pdmodel")).exists():
        raise writing.refusal(weights, f"{legacy.name} uses this file: choose another name")
    text = program.read_bytes() if program.exists() else b""
    is_ours = 0 < len(_PARAMETER_OF_OURS.findall(text)) == text.count(b'"#":"p",')
    if not is_ours and (taken := list(filter(writing.has_content, (weights, program)))):
        reason = "paddlefx did not write this file: move it, or choose another name"
        raise writing.refusal(taken[0], reason)


def inference_program(graph: Graph, device: Device) -> PirProgram:
    for node in graph.nodes():
        if node.op is ops.lod_reset:
            raise NoProgramForm(node, "a program takes offsets only as the LoD of an input")
    program = build_program(graph, FusionTarget(device, is_saved=True))
    count = len(graph.outputs)
    with program.building():
        if not program.weights:  # Paddle Inference refuses a model that has none
            program.parameter("unused", Stored(np.zeros(1, np.float32)), Tensor([1], DType.FLOAT32))
        _check_assumptions(program, graph)
        results = program.own_results()
        for state, value in zip(graph.updates, results[count:], strict=True):
            if (old := _state(program, graph, state)) is not None:
                _C_ops.assign_out_(value, old)
        for index, name in enumerate(graph.output_names):
            _C_ops.fetch(results[index], name, index).persistable = True
    return program


def _check_assumptions(program: PirProgram, graph: Graph) -> None:
    """An export holds only the branches that its example took, and must refuse other sizes."""
    sizes = SizeEnv()
    readers: dict[Symbol, Callable[[], Value]] = {}

    @functools.cache
    def dimension(index: int, axis: int) -> Symbol:
        symbol = sizes.integer()
        readers[symbol] = functools.cache(lambda: dimension_value(program.inputs[index], axis))
        return symbol

    for text in graph.marks.function.get("assumes", ()):
        guard = parse_guard(text, dimension)
        sides = size_value(guard.size, readers), size_value(0, readers)
        ProgramCalls().assert_(_COMPARISONS[guard.relation](*sides))


def _device_for(graph: Graph) -> Device:
    kernels = [FUSIONS[node.op].kernel for node in graph.nodes() if node.op in FUSIONS]
    return "gpu" if any(kernel.gpu and not kernel.cpu for kernel in kernels) else "cpu"


def _state(program: PirProgram, graph: Graph, state: State) -> Value | None:
    """None for a parameter that the graph writes but never reads."""
    if isinstance(state, int):
        return program.inputs[state]
    return program.parameters.get(graph.weights[state]) if state in graph.weights else None


# Paddle's own writers say nothing when the disk is full, and take only paths that are UTF-8.


def _serialized(program: PirProgram) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "program.json")
        try:
            core.serialize_pir_program(program.pir, str(file), True, False, True)
            json.loads(data := file.read_bytes())
        except RuntimeError as error:
            raise OSError(str(error).partition("\n")[0]) from error
        except ValueError:
            raise OSError(f"there is no room for a copy in {tempfile.gettempdir()}") from None
    return data


def _write_weights(program: PirProgram, path: Path) -> None:
    """The file holds no names: a reader expects the tensors in the order of theirs."""
    with path.open("wb") as file:
        for name in sorted(program.weights):
            tensor = to_tensor(program.weights[name].array(), cpu_place())
            file.write(core.save_dense_tensor_to_memory(tensor.get_tensor()))
