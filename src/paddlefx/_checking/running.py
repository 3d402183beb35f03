"""The two ways to run a model on arrays: as a graph of ours, and in Paddle Inference."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import paddle

from paddlefx._runtime.pipelines import Passes
from paddlefx._runtime.program import Program, array_of, tensor_of
from paddlefx.frontend.importer import SavedModel
from paddlefx.paddle_dialect import Graph, Module
from paddlefx.paddle_dialect.ir.interpret import rebuild
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.support.errors import CompileError, Origin, PaddlefxError

Inputs: TypeAlias = Sequence[Array | int]
Engine: TypeAlias = Callable[[Inputs], list[Array]]


def flat_program(graph: Graph, backend: str, passes: Passes | None) -> Program:
    """A program that returns a plain list, and has its own copy of any state."""
    copy = rebuild(graph)
    copy.marks.function["returns"] = ("list", *range(len(copy.outputs)))
    return Program(Module([copy]), backend, passes)


def our_engine(graph: Graph, backend: str, passes: Passes | None = ()) -> Engine:
    """Where the compiler fails, this raises: running eagerly instead would hide the fault."""
    program = flat_program(graph, backend, passes)

    def run(inputs: Inputs) -> list[Array]:
        with warnings.catch_warnings(), paddle.no_grad():
            warnings.filterwarnings("error", "paddlefx", RuntimeWarning)
            try:
                return [array_of(output) for output in program(*_tensors(inputs))]
            except RuntimeWarning as warning:
                cause = str(warning).removeprefix("paddlefx: ").removesuffix(" It runs eagerly.")
                raise CompileError(cause) from None

    return run


def paddle_engine(
    model: SavedModel,
    names: Sequence[str],
    *,
    optimize: bool = False,
    onednn: bool = False,
    new_ir: bool = False,
    threads: int = 1,
) -> Engine:
    """Paddle Inference on the CPU. It checks nothing, so import the model first."""
    config = paddle.inference.Config()
    if model.weights is None:
        config.set_model(str(model.program.parent))
    else:
        config.set_prog_file(str(model.program))
        if model.weights.exists():
            config.set_params_file(str(model.weights))
    config.disable_glog_info()
    config.switch_ir_optim(optimize)
    if not optimize:  # the switch leaves these on
        config.enable_custom_passes([], True)
        config.delete_pass("constant_folding_pass")
    config.set_cpu_math_library_num_threads(threads)
    if new_ir:  # a .json gets it in any case
        config.enable_new_ir()
        config.enable_new_executor()
    if onednn:
        config.enable_onednn()
    else:
        config.disable_onednn()
    predictor = functools.cache(lambda: paddle.inference.create_predictor(config))

    def run(inputs: Inputs) -> list[Array]:
        try:
            by_name = dict(zip(names, _tensors(inputs), strict=True))
            ordered = [by_name[name].cpu() for name in predictor().get_input_names()]
            return [array_of(output) for output in predictor().run(ordered)]
        except Exception as error:
            message = f"Paddle Inference cannot run this model: {summary(error)}"
            raise PaddlefxError(message, Origin(str(model.program))) from None

    return run


def seeded(engine: Engine) -> Engine:
    """Every call draws the same random numbers, and leaves the caller's stream as it was."""

    def run(inputs: Inputs) -> list[Array]:
        state = paddle.get_rng_state()
        paddle.seed(0)
        try:
            return engine(inputs)
        finally:
            paddle.set_rng_state(state)

    return run


def _tensors(inputs: Inputs) -> list[Any]:
    return [tensor_of(each) if isinstance(each, np.ndarray) else each for each in inputs]


def summary(error: BaseException) -> str:
    """An exception in one line. Paddle puts whole stacks before the cause."""
    if isinstance(error, PaddlefxError):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if line.startswith("(") or "Error: " in line] or lines or [""]
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    return f"{type(error).__name__}: {causes[-1]}{notes}"
