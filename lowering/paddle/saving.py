"""Writing a graph as a model that Paddle Inference and `paddle.jit.load` can run."""

import json
import tempfile
from pathlib import Path

import numpy as np
from paddle import _C_ops
from paddle.base import core

from paddlefx.lowering.paddle.pir_ops import Value
from paddlefx.lowering.paddle.program import PirProgram, build_program
from paddlefx.lowering.paddle.selection import FusionTarget
from paddlefx.lowering.paddle.tensors import cpu_place, to_tensor
from paddlefx.paddle_dialect import DType, Graph, Tensor
from paddlefx.paddle_dialect.ir.graph import State
from paddlefx.paddle_dialect.ir.weights import Stored
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS, Device
from paddlefx.paddle_dialect.support.files import replacing


def save_inference_model(graph: Graph, path: Path, device: Device | None = None) -> None:
    """Write `<path>.json` and `<path>.pdiparams`, or `inference.*` if `path` is a folder.

    The model is for `device`, which need not be present. By default that is a GPU if the graph has
    an op that only a GPU has a kernel for.
    """
    program = inference_program(graph, device or _device_for(graph))
    prefix = str(path / "inference" if path.is_dir() else path).removesuffix(".json")
    program_path = Path(f"{prefix}.json")
    # Nothing takes its place before both files are whole, and the program comes last.
    with replacing(program_path) as program_file, replacing(Path(f"{prefix}.pdiparams")) as weights:
        program_file.write_bytes(_serialized(program))
        _write_weights(program, weights)


def inference_program(graph: Graph, device: Device) -> PirProgram:
    program = build_program(graph, FusionTarget(device, is_saved=True))
    count = len(graph.outputs)
    with program.building():
        if not program.weights:  # Paddle Inference refuses a model that has none
            program.parameter("unused", Stored(np.zeros(1, np.float32)), Tensor([1], DType.FLOAT32))
        results = program.own_results()
        for state, value in zip(graph.updates, results[count:], strict=True):
            if (old := _state(program, graph, state)) is not None:
                _C_ops.assign_out_(value, old)
        for index, name in enumerate(graph.output_names):
            _C_ops.fetch(results[index], name, index).persistable = True
    return program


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
