"""pfx-run --bench. Each engine has a process of its own, since Paddle Inference may crash."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from paddlefx._checking.check import truth_for, truth_name
from paddlefx._checking.expectation import Expectation, expect
from paddlefx._checking.isolation import Announce, isolated
from paddlefx._checking.running import Engine, Inputs, our_engine
from paddlefx._cli.run_options import RunOptions
from paddlefx._cli.tables import table
from paddlefx.frontend import importer
from paddlefx.lowering.host.threads import get_num_threads
from paddlefx.paddle_dialect import Module
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.support.errors import PaddlefxError
from paddlefx.paddle_dialect.support.paddle_version import is_paddle_installed

_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 2.0, 5, 1000
_OURS = "paddlefx"


@dataclass(frozen=True)
class _Timing:
    first: float
    """The seconds until the first result, compilation included."""

    median: float
    outputs: list[Array]


def bench(module: Module, values: Inputs, options: RunOptions) -> str:
    (path,) = options.models

    def expectation(announce: Announce) -> Expectation:
        truth = truth_for(module, path)
        return expect(module.main, truth, values, options.tolerance, options.precision)

    expected = isolated(expectation, options.timeout)
    rows, working = [["engine", "ms a call", "first call, s", "error"]], {}
    for name, make in _engines(module, options).items():
        try:
            timing = isolated(functools.partial(_time, make, values), options.timeout)
        except PaddlefxError as failure:
            if name == _OURS:
                raise
            rows.append([name, "", "", f"failed: {failure}"])
            continue
        is_right = expected.is_met(timing.outputs)
        verdict = f"{expected.largest_error(timing.outputs):.1e}{'' if is_right else ' (wrong)'}"
        rows.append([name, f"{timing.median * 1e3:.3f}", f"{timing.first:.2f}", verdict])
        if is_right:
            working[name] = timing.median
    return f"{table(rows, numeric={1, 2})}\n{_conclusion(working)}"


def _engines(module: Module, options: RunOptions) -> dict[str, Callable[[], Engine]]:
    (path,), graph = options.models, module.main
    engines = {_OURS: lambda: our_engine(graph, options.settings)}
    if not is_paddle_installed():
        return engines
    if not importer.is_saved_model(path):
        return engines | {"Paddle, op by op": lambda: truth_for(module, None)}
    from paddlefx._checking.on_paddle import paddle_engine

    model, threads = importer.locate(path), get_num_threads()
    peer = functools.partial(
        paddle_engine, model, graph.input_names, optimize=True, threads=threads
    )
    for new_ir in (False, True) if model.is_legacy else (False,):
        for onednn in (True, False):
            name = f"Paddle Inference, {'oneDNN' if onednn else 'no oneDNN'}{', new IR' * new_ir}"
            engines[name] = functools.partial(peer, onednn=onednn, new_ir=new_ir)
    return engines


def _time(make: Callable[[], Engine], values: Inputs, announce: Announce) -> _Timing:
    announce("its first call")
    start = time.perf_counter()
    engine = make()
    outputs = engine(values)
    first = time.perf_counter() - start
    announce("its later calls")
    times: list[float] = []
    while len(times) < _FEWEST_CALLS or (sum(times) < _SECONDS and len(times) < _MOST_CALLS):
        start = time.perf_counter()
        engine(values)
        times.append(time.perf_counter() - start)
    return _Timing(first, statistics.median(times), outputs)


def _conclusion(working: dict[str, float]) -> str:
    if _OURS not in working:
        raise PaddlefxError(f"our results differ from {truth_name()}'s: pfx-run --check says where")
    if not is_paddle_installed():
        return "Paddle is not installed, so there is no other engine to time."
    if not (others := {name: time for name, time in working.items() if name != _OURS}):
        return "No other engine gave the right results."
    best = min(others, key=others.__getitem__)
    ratio, threads = others[best] / working[_OURS], get_num_threads()
    return f"paddlefx runs at {ratio:.2f} times the speed of {best}, with --threads {threads}."
