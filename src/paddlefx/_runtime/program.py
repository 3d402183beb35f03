"""A whole graph with its weights: what `export` and `load` return."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlefx._runtime.adapter import Adapter, Run
from paddlefx._runtime.fallbacks import require_runnable
from paddlefx._runtime.memories import adapter_for, array_adapter
from paddlefx._runtime.settings import Settings
from paddlefx._runtime.signature import ProgramSignature, TensorSpec, spec_of
from paddlefx._runtime.state import ArrayCopy, ProgramState
from paddlefx._runtime.structure import assemble
from paddlefx.frontend import importer
from paddlefx.lowering.backend import Memory, Value
from paddlefx.paddle_dialect import Module
from paddlefx.paddle_dialect.ir.weights import Array, Stored, Weights
from paddlefx.paddle_dialect.passes.pipelines import Passes
from paddlefx.paddle_dialect.support.collector import collector_paused
from paddlefx.paddle_dialect.support.errors import InvalidOp, Origin, PaddlefxError
from paddlefx.paddle_dialect.support.locks import fork_safe_lock
from paddlefx.paddle_dialect.text import storage
from paddlefx.paddle_dialect.text.parsing import parse


class Program:
    """Call it with tensors to get tensors, or with NumPy arrays to get arrays. `str` gives MLIR."""

    def __init__(self, module: Module, settings: Settings) -> None:
        self._module, self._settings = module, settings
        self._graph = graph = module.main
        require_runnable(graph, settings)
        self._state = ProgramState(graph)
        for name, weight in self._state.weights().items():
            graph.weights[name] = weight
        self._signature = ProgramSignature(graph)
        count = len(graph.outputs)
        default = 0 if count == 1 else ("tuple", *range(count))
        self._structure = graph.marks.function.get("returns", default)
        self._executables: dict[Memory, Run] = {}
        self._lock = fork_safe_lock()

    @property
    def inputs(self) -> list[TensorSpec]:
        """In the order of a call by position, with containers flattened."""
        return list(map(spec_of, self._graph.input_names, self._graph.inputs))

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(map(spec_of, self._graph.output_names, self._graph.outputs))

    def __str__(self) -> str:
        return storage.text_of(self._module)

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = {name: np.array(weight.array()) for name, weight in self._module.weights.items()}
        return _restored, (str(self._module), arrays, self._settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the MLIR to `path`, and the weights beside it with the ending .safetensors."""
        storage.save(self._module, Path(path))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        given = self._signature.in_order(inputs, named)
        outputs = self._run(adapter_for(given, self._settings.backend), given)
        return assemble(self._structure, outputs)

    def _run(self, adapter: Adapter, given: Sequence[Any]) -> list[Any]:
        memory, signature = adapter.memory, self._signature
        with adapter.context():
            values = list(map(adapter.wrap, given))
            signature.check(given, values, memory)
            copies = [
                ArrayCopy(given[index], values[index], memory)
                for index in signature.updated
                if isinstance(given[index], np.ndarray) and values[index] is not given[index]
            ]
            state = self._state.tensors_in(memory)
            try:
                outputs = (self._executables.get(memory) or self._compile(adapter, state))(*values)
            except InvalidOp as error:
                if shapes := signature.open_shapes(
                    values
                ):  # the message has only symbols for these
                    raise InvalidOp(f"{error.message} (given {shapes})", error.origin) from None
                raise
            for copy in copies:
                copy.write_back()
            return list(map(adapter.unwrap, outputs))

    def _compile(self, adapter: Adapter, state: dict[str, Value]) -> Run:
        with self._lock:
            if adapter.memory not in self._executables:
                executable = adapter.executable(self._graph, self._settings, state)
                self._executables[adapter.memory] = executable
            return self._executables[adapter.memory]


def _restored(text: str, arrays: dict[str, Array], settings: Settings) -> Program:
    weights = Weights((name, Stored(array)) for name, array in arrays.items())
    return Program(parse(text, weights=weights), settings)


def module_of(program: Program) -> Module:
    return program._module


def run_on_arrays(program: Program, inputs: Sequence[Array | int]) -> list[Array]:
    """The outputs, as a plain list of arrays even if no input is one."""
    return program._run(array_adapter(program._settings.backend), inputs)


def load(
    path: str | os.PathLike[str],
    backend: str = "auto",
    passes: Passes | None = None,
    precision: str | None = None,
) -> Program:
    """Open a .mlir file, or a model that Paddle saved: its program file, prefix or folder.

    It runs on NumPy arrays without Paddle, unless one of its ops needs Paddle's kernel.
    """
    settings = Settings(backend, passes, precision)
    return Program(read_module(Path(path)), settings)


@collector_paused()
def read_module(path: Path) -> Module:
    """A module that can run, because it has all its weights."""
    if importer.is_saved_model(path):
        return importer.import_model(path)
    module = storage.load(path)
    needed = (name for graph in module.graphs for name in graph.parameters)
    if missing := [name for name in needed if name not in module.main.weights]:
        file = storage.weights_path(path)
        cause = "lacks" if file.exists() else "does not exist, and should hold"
        raise PaddlefxError(f"{file.name} {cause} the parameter {missing[0]!r}", Origin(str(path)))
    return module
