"""Many calls, many models, threads, forks, interrupts, kills, a full disk and exit.

PADDLEFX_TEST_LONG=1 makes 100,000 calls and compiles 200 models; `pytest -s` shows the figures.
"""

import gc
import itertools
import os
import pathlib
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn

import paddlefx
from harness.processes import disk_full_after, exit_code, resident_bytes
from paddlefx import PaddlefxError
from paddlefx._cli import opt
from paddlefx._runtime import pipelines
from paddlefx.paddle_dialect.text import storage

CALLS, MODELS = (100_000, 200) if os.environ.get("PADDLEFX_TEST_LONG") else (3_000, 6)


@pytest.fixture(autouse=True)
def no_gradients():
    with paddle.no_grad():
        yield


def network(width=24):
    model = nn.Sequential(nn.Linear(16, width), nn.ReLU(), nn.Linear(width, 4), nn.Softmax())
    model.eval()
    return model


def assert_agree(compiled, model, rows=3):
    x = paddle.to_tensor(np.random.standard_normal((rows, 16)).astype("float32"))
    np.testing.assert_allclose(compiled(x).numpy(), model(x).numpy(), atol=1e-5)


def growth(action, warm_up, count):
    """The bytes that stay resident, and the objects that stay alive, after `count` more.

    The system may merge small pages into a huge one at any moment, so this is twice the lesser
    growth of two halves. A leak shows in both.
    """
    measures = []
    for start, stop in itertools.pairwise([0, warm_up, warm_up + count // 2, warm_up + count]):
        for step in range(start, stop):
            action(step)
        gc.collect()
        measures.append(np.array([resident_bytes(), len(gc.get_objects())]))
    size, objects = measures[-1] - measures[0]
    print(f"{count} steps: {size / 2**20:+.2f} MB, {objects:+} objects")
    return 2 * np.diff(measures, axis=0).min(axis=0)


@pytest.mark.parametrize("backend", ["native", "paddle"])
@pytest.mark.parametrize("with_gradients", [False, True])
def test_memory_stays_flat_over_many_calls(backend, with_gradients):
    compiled = paddlefx.compile(network(), backend=backend, full_graph=True)
    inputs = [paddle.randn([rows, 16]) for rows in range(1, 100)]
    with paddle.set_grad_enabled(with_gradients):
        size, objects = growth(lambda step: compiled(inputs[step % 99]), 500, CALLS)
    assert size < 2 << 20 and objects < 100


@pytest.mark.parametrize("backend", ["native", "paddle"])
def test_memory_stays_flat_over_many_models(backend):
    models = weakref.WeakSet()

    def compile_and_drop(step):
        models.add(model := network(50_000 + step))  # 4 MB
        assert_agree(paddlefx.compile(model, backend=backend, full_graph=True), model)

    size, _ = growth(compile_and_drop, 4, MODELS)
    assert not models and size < 20 << 20


@pytest.mark.parametrize("backend", ["native", "paddle"])
def test_eight_threads_from_the_first_call_on(backend):
    model, gate = network(), threading.Barrier(8)
    compiled = paddlefx.compile(model, backend=backend, full_graph=True)

    @paddle.no_grad()
    def call(thread):
        gate.wait()
        for step in range(CALLS // 100):
            assert_agree(compiled, model, 1 + (thread + step) % 11)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(8)))


@pytest.mark.parametrize("earlier_rows", [[], [2]], ids=["static", "symbolic"])
def test_a_fork_while_another_thread_compiles(monkeypatch, earlier_rows):
    model, optimize = network(), pipelines.optimize
    compiled = paddlefx.compile(model, full_graph=True)
    started, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def held_up(*arguments):
        if os.getpid() == parent:
            started.set()
            forked.wait(30)
        return optimize(*arguments)

    def in_child():
        assert gc.isenabled()
        assert_agree(compiled, model)

    for count in earlier_rows:
        assert_agree(compiled, model, count)
    monkeypatch.setattr(pipelines, "optimize", held_up)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(paddle.no_grad()(assert_agree), compiled, model)
        assert started.wait(60)
        code = exit_code(in_child, 60)
        forked.set()
        call.result()
    assert code == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_data_loader_workers():
    model = network()
    compiled = paddlefx.compile(model, full_graph=True)
    rows = np.random.default_rng(0).standard_normal((12, 5, 16), "float32")

    class Features(paddle.io.Dataset):
        def __len__(self):
            return len(rows)

        def __getitem__(self, index):
            return compiled(paddle.to_tensor(rows[index, : 1 + index % 5])).numpy()[0]

    assert_agree(compiled, model)
    loader = paddle.io.DataLoader(Features(), batch_size=3, num_workers=2, timeout=60)
    got = np.concatenate([batch.numpy() for batch in loader])
    np.testing.assert_allclose(got, model(paddle.to_tensor(rows[:, 0])).numpy(), atol=1e-5)
    assert_agree(compiled, model)


def calls_until_interrupt(action, most):
    """Runs `action` with Ctrl-C at the start of the function call that has this number."""
    calls = itertools.count()

    def profile(frame, event, argument):
        if event == "call" and next(calls) == most:
            signal.raise_signal(signal.SIGINT)

    # A shell starts a background job with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, handler)
    return next(calls)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_in_the_first_call():
    model, x = network(), paddle.randn([3, 16])
    paddlefx.compile(model)(x)
    total = calls_until_interrupt(lambda: paddlefx.compile(model)(x), None)
    interrupted = 0
    for most in np.geomspace(30, 0.95 * total, 2 * MODELS + 8).astype(int):
        compiled = paddlefx.compile(model, full_graph=True)
        try:
            calls_until_interrupt(lambda: compiled(x), most)  # noqa: B023
        except KeyboardInterrupt:
            interrupted += 1
        assert gc.isenabled() and paddle.in_dynamic_mode() and not paddle.is_grad_enabled()
        with ThreadPoolExecutor(1) as thread:  # which would wait for a lock that was left held
            thread.submit(paddle.no_grad()(assert_agree), compiled, model).result(60)
    print(f"{interrupted} interrupts in {total} calls")
    assert interrupted > MODELS


def first_weight(path):
    return storage.load(path).main.weights.array("0.bias")[0]


def program_with(bias):
    model = network()
    model[0].bias.set_value(np.full(24, bias, "float32"))
    return paddlefx.export(model, paddle.ones([1, 16]))


def save_until_killed(program, path, renames):
    def save():
        rename, allowed = pathlib.Path.replace, iter(range(renames))

        def replace(source, target):
            if next(allowed, None) is None:
                signal.raise_signal(signal.SIGKILL)
            return rename(source, target)

        pathlib.Path.replace = replace
        program.save(path)

    assert exit_code(save) in (0, -signal.SIGKILL)


def test_two_saves_in_a_row_that_are_killed_at_any_step(tmp_path):
    programs, path = [program_with(bias) for bias in range(3)], tmp_path / "m.mlir"
    for first, second in itertools.product(range(3), range(4)):
        programs[0].save(path)
        save_until_killed(programs[1], path, first)
        assert (before := first_weight(path)) in (0, 1)
        save_until_killed(programs[2], path, second)
        assert first_weight(path) in (before, 2)


@pytest.mark.parametrize("room", [0, 300, 1500, 2200])
@pytest.mark.parametrize("emit", ["mlir", "paddle"])
def test_a_full_disk_leaves_the_old_files(tmp_path, emit, room):
    for bias in (0, 1):
        program_with(bias).save(tmp_path / f"{bias}.mlir")
    (folder := tmp_path / "out").mkdir()
    options = ["--emit", emit, "-o", str(folder / "model")]
    assert opt.main([str(tmp_path / "0.mlir"), *options]) == 0
    before = {file: file.read_bytes() for file in folder.iterdir()}

    def save():
        with disk_full_after(room), open(os.devnull, "w") as sys.stderr:
            assert opt.main([str(tmp_path / "1.mlir"), *options]) == 1

    assert exit_code(save) == 0
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_full_disk_stops_saving_but_not_compiling(tmp_path):
    def run():
        model = network(29)
        with disk_full_after(100):
            assert_agree(paddlefx.compile(model, full_graph=True), model)
            with pytest.raises(PaddlefxError, match=r"m\.mlir: cannot write this file: File too"):
                program_with(0).save(tmp_path / "m.mlir")

    assert exit_code(run) == 0 and not list(tmp_path.iterdir())


EXIT = """
import atexit, threading, paddle, paddlefx
compiled = paddlefx.compile(lambda x: (x @ x).tanh() @ x, full_graph=True)
x, running = paddle.ones([400, 400]), threading.Barrier(3)
def serve():
    compiled(x)
    running.wait()
    while True:
        compiled(x)
for _ in range(2):
    threading.Thread(target=serve, daemon=True).start()
running.wait()
atexit.register(lambda: print(compiled(x)[0, 0].item()))
"""


def test_exit_while_other_threads_are_in_native_code():
    done = subprocess.run([sys.executable, "-c", EXIT], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "400.0\n"), done.stderr


FREE = """
import sys, paddle, paddlefx
compiled = paddlefx.compile(lambda x: x * 2 + 1, full_graph=True)
results = [compiled(paddle.ones([size, size])) for size in (4, 400, 400, 2000)]
results.append(compiled(paddle.create_parameter([400, 400], "float32")))
sys.setprofile(lambda frame, event, _: event == "call" and print(frame.f_code.co_qualname))
del results
sys.setprofile(None)
"""


def test_freeing_a_result_runs_no_python():
    """Exit unwinds a daemon thread where it runs Python, and in a C++ destructor that aborts."""
    done = subprocess.run([sys.executable, "-c", FREE], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
