"""A segment changes things once or not at all, whatever threads, signals and failed checks do."""

import collections
import contextlib
import itertools
import random
import signal
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import paddlefx
from harness.processes import exit_code
from paddlefx._paddle.executable import Executable

pytestmark = pytest.mark.filterwarnings("error:paddlefx(?!.*recompiling)", "ignore:.*recompiling")

X = paddle.ones([16, 64])
WEIGHT = paddle.full([64, 64], 1 / 64)


def whole(function, backend="native"):
    return paddlefx.compile(function, backend, full_graph=True)


@pytest.fixture
def during_graph(monkeypatch):
    """Takes an action, which happens once, when the next graph has run but not yet returned."""
    actions, call = [], Executable.__call__

    def interfering(self, *inputs):
        results = call(self, *inputs)
        if actions:
            actions.pop()()
        return results

    monkeypatch.setattr(Executable, "__call__", interfering)
    return actions.append


# Threads


def on_threads(*workers):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(workers)) as pool:
            return [call.result(120) for call in [pool.submit(worker) for worker in workers]]
    finally:
        sys.setswitchinterval(interval)


TAKERS = {
    "list": (list, lambda jobs: jobs.pop()),
    "front": (list, lambda jobs: jobs.pop(0)),
    "middle": (list, lambda jobs: jobs.pop(-2)),
    "deque": (collections.deque, lambda jobs: jobs.popleft()),
    "set": (set, lambda jobs: jobs.pop()),
    "dict": (dict.fromkeys, lambda jobs: jobs.popitem()[0]),
}


@pytest.mark.parametrize("kind", [*TAKERS, "iterator"])
def test_compiled_and_eager_threads_take_each_job_once(kind):
    make, take = TAKERS.get(kind, (iter, next))
    jobs = make(range(1000, 1201))

    def work(x):
        return take(jobs), x @ WEIGHT

    compiled = paddlefx.compile(work, "native")
    workers = [lambda f=f: [f(X)[0] for _ in range(50)] for f in (compiled,) * 3 + (work,)]
    assert sorted(itertools.chain(jobs, *on_threads(*workers))) == list(range(1000, 1201))


def test_taking_from_an_end_is_traced_once():
    jobs, compiled = list(range(40)), whole(lambda x, jobs: (jobs.pop(), jobs.pop(), x + 1))
    before = paddlefx.stats().traces
    assert [compiled(X, jobs)[:2] for _ in range(20)] == [(n, n - 1) for n in range(39, 0, -2)]
    assert paddlefx.stats().traces == before + 1
    with pytest.raises(IndexError):
        compiled(X, jobs)


def test_threads_lose_no_update():
    class Tally:
        calls = 0

    state = types.SimpleNamespace(calls=0, total=paddle.zeros([64]), counts={"n": 0}, log=[])
    in_place, table, rows = paddle.zeros([64]), paddle.zeros([200, 64]), itertools.count()

    def step(x, row):
        y = (x @ WEIGHT).mean(0)
        state.calls += 1
        Tally.calls += 1
        state.counts["n"] += 1
        state.total = state.total + y
        state.log.append(row)
        in_place.add_(y)
        table[row] = y

    first, second = whole(step), whole(step)
    for compiled in (first, second) * 4:
        compiled(X, next(rows))
    on_threads(*[lambda f=f: [f(X, next(rows)) for _ in range(48)] for f in (first, second) * 2])
    assert (state.calls, Tally.calls, state.counts["n"]) == (200, 200, 200)
    assert sorted(state.log) == list(range(200))
    for tensor in (state.total, in_place, table.sum(0)):
        np.testing.assert_array_equal(tensor, np.full(64, 200))


CHANGES = {
    "list": ([3, 1, 2], lambda c: c.insert(1, 7), lambda c: c.append(9)),
    "sort": ([3, 1, 2], lambda c: c.sort(), lambda c: c.append(9)),
    "clear": ([3, 1, 2], lambda c: c.clear(), lambda c: c.append(9)),
    "pop": ([3, 1, 2], lambda c: c.pop(), lambda c: c.append(9)),
    "deque": (collections.deque([3, 1]), lambda c: c.clear(), lambda c: c.append(9)),
    "dict": ({"a": 1, "b": 2}, lambda c: c.update(a=sum(c.values())), lambda c: c.update(b=5)),
    "dict clear": ({"a": 1}, lambda c: c.clear(), lambda c: c.update(z=5)),
    "set": ({1, 2}, lambda c: c.__isub__({1}), lambda c: c.add(9)),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_made_while_the_graph_runs_is_kept(kind, during_graph):
    start, ours, theirs = CHANGES[kind]
    container, expected = start.copy(), start.copy()
    during_graph(lambda: theirs(container))
    whole(lambda x: (ours(container), x + 1), "paddle")(X)
    ours(expected), theirs(expected)
    assert container == expected


def test_only_writers_of_one_object_wait_for_each_other(during_graph):
    def count(x, state):
        state.calls += 1
        return x + 1

    def meanwhile():
        other = types.SimpleNamespace(calls=0)
        on_threads(lambda: (compiled(X, other), pure(X, state)))
        seen.append(other.calls)

    compiled, pure = whole(count, "paddle"), whole(lambda x, state: x * state.calls, "paddle")
    state, seen = types.SimpleNamespace(calls=0), []
    during_graph(meanwhile)
    compiled(X, state)
    assert (seen, state.calls) == ([1], 1)


def test_a_fork_while_another_thread_has_its_turn(during_graph):
    def count(x):
        state.calls += 1
        return x + 1

    def in_child():
        compiled(X)
        assert state.calls == 2

    state, compiled = types.SimpleNamespace(calls=0), whole(count)
    inside, forked = threading.Event(), threading.Event()
    compiled(X)
    during_graph(lambda: (inside.set(), forked.wait(60)))
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(compiled, X)
        assert inside.wait(60)
        code = exit_code(in_child, 30)
        forked.set()
        call.result()
    assert (code, state.calls) == (0, 2)


# Signals


@contextlib.contextmanager
def handling_alarms(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def alarm():
    signal.raise_signal(signal.SIGALRM)


def raising(kind):
    def handler(*_):
        raise kind("alarm")

    return handler


def forgetful(number, frame):
    del number, frame
    raise ValueError("alarm")


HANDLERS = [*map(raising, (TimeoutError, ValueError, KeyError, KeyboardInterrupt)), forgetful]


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize(
    "place",
    [
        "paddlefx.frontend.tracer.cache.segments.Reconstruction.changes",
        "paddlefx.frontend.tracer.guards.footprints._changeable",
        "paddlefx._runtime.pipelines.optimize",
        "paddlefx.lowering.cpu.runtime.routine.NativeRoutine.__call__",
    ],
    ids=["tracing", "guards", "compiling", "running"],
)
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_handlers_exception_reaches_the_caller(handler, place, needs_gradient, monkeypatch):
    if "footprints" in place and sys.version_info >= (3, 13):
        pytest.skip("this Python takes no footprints")
    layer = nn.Sequential(nn.Linear(64, 4), nn.Tanh())
    compiled = paddlefx.compile(layer, "native")
    with paddle.set_grad_enabled(needs_gradient):
        with handling_alarms(handler), monkeypatch.context() as patch:
            patch.setattr(place, lambda *_: alarm())
            with pytest.raises((Exception, KeyboardInterrupt), match=r"^'?alarm"):
                compiled(X)
        before = paddlefx.stats().graph_runs
        np.testing.assert_allclose(compiled(X), layer(X), atol=1e-5)
    assert paddlefx.stats().graph_runs == before + 1


def test_an_interrupt_meets_the_handlers_around_the_work(during_graph):
    def function(x, log):
        log.append("start")
        x = x * 2
        try:
            with paddle.no_grad():
                return (x @ WEIGHT).tanh() @ WEIGHT
        except TimeoutError:
            log.append("timed out")
            return x
        finally:
            log.append("end")

    during_graph(alarm)
    with handling_alarms(raising(TimeoutError)):
        np.testing.assert_array_equal(whole(function)(X, log := []), X * 2)
    assert log == ["start", "timed out", "end"] and paddle.is_grad_enabled()


def test_an_interrupt_repeats_no_write(during_graph):
    state = types.SimpleNamespace(calls=0, body=paddle.zeros([64]), cleanup=paddle.zeros([1]))

    def function(x):
        try:
            state.calls += 1
            state.body.add_((x @ WEIGHT).mean(0))
        finally:
            state.cleanup.add_(paddle.ones([1]))

    during_graph(alarm)
    with handling_alarms(raising(ValueError)), pytest.raises(ValueError, match="alarm"):
        whole(function)(X)
    assert (state.calls, float(state.body[0]), state.cleanup.item()) == (1, 1, 1)


def test_timers_at_random_moments():
    """Every alarm is seen, no write is repeated, and no turn is kept."""

    def function(x, total, log):
        log.append("start")
        total.add_((x @ WEIGHT).mean())
        scale = float(x[0, 0])
        log.append("end")
        return x * scale

    def handler(*_):
        fired.append(True)
        raise ValueError("alarm")

    compiled, total, fired, seen = paddlefx.compile(function, "native"), paddle.zeros([]), [], 0
    compiled(X, total, [])
    with handling_alarms(handler):
        for _ in range(400):
            log, before = [], float(total)
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 4e-4))
                compiled(X, total, log)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except ValueError:
                seen += 1
            outcome = float(total) - before, log
            assert outcome[0] in (0, 1) and log in ([], ["start"], ["start", "end"]), outcome
            assert outcome[0] == 1 or "end" not in log
    assert seen == len(fired)
    on_threads(lambda: compiled(X, total, []))


# Failed checks


def outcomes(function, *args, backend="native"):
    """What a call gives eagerly and compiled, each followed by the next random numbers."""
    for run in (function, whole(function, backend)):
        paddle.seed(7)
        yield run(*args).numpy(), paddle.rand([2]).numpy()


@pytest.mark.parametrize("backend", ["native", "paddle", "reference"])
def test_the_random_stream_after_a_handled_error(backend):
    def pick(x, index):
        dropped = F.dropout(x)
        try:
            return paddle.gather(dropped, index)
        except IndexError:
            return dropped

    np.testing.assert_equal(*outcomes(pick, X, paddle.to_tensor([99]), backend=backend))


@pytest.mark.parametrize("kind", [*TAKERS, "key"])
def test_a_claimed_item_is_put_back_for_the_eager_run(kind):
    make, take = TAKERS.get(kind, (dict.fromkeys, lambda jobs: jobs.pop(1)))

    def function(x, index, jobs):
        picked = paddle.gather(x, index)
        return take(jobs), picked

    jobs = make(range(4))
    with pytest.raises(IndexError):
        whole(function)(X, paddle.to_tensor([99]), jobs)
    assert list(jobs) == [0, 1, 2, 3]


def test_writes_before_a_failed_check_happen_once():
    def function(total, matrix):
        total.add_(paddle.ones([1]))
        try:
            return paddle.linalg.cholesky(matrix)
        except Exception:
            return matrix

    compiled, total = whole(function), paddle.zeros([1])
    for matrix in (paddle.eye(2), -paddle.eye(2)):
        np.testing.assert_array_equal(compiled(total, matrix), matrix)
    assert total.item() == 2


@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize("backend", ["native", "paddle"])
def test_an_embedding_never_reads_outside_its_table(padding, bad, backend):
    table = nn.Embedding(4, 2, padding_idx=padding)
    with pytest.raises(ValueError, match=f"index {bad} is out of range for size 4"):
        whole(table, backend)(paddle.to_tensor([1, bad]))


def test_each_handler_sees_its_own_bad_index():
    table = nn.Embedding(5, 3, padding_idx=0)

    def function(ids, first, second, log):
        rows = table(ids)
        log.append("embedded")
        try:
            rows = paddle.gather(rows, first)
        except IndexError:
            log.append("gather")
        try:
            rows = rows[second]
        except ValueError:
            log.append("subscript")
        return rows.shape[0]

    compiled, ids = whole(function), paddle.to_tensor([1, 2])
    for first, second, expected in [(9, 0, "gather"), (0, 9, "subscript")]:
        assert compiled(ids, paddle.to_tensor([first]), paddle.to_tensor([second]), log := []) == 1
        assert log == ["embedded", expected]


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        (paddle.linalg.cholesky, paddle.eye(2), -paddle.eye(2)),
        (lambda i: paddle.gather(X, i), paddle.to_tensor([1]), paddle.to_tensor([99])),
        (lambda i: F.one_hot(i, 3), paddle.to_tensor([1]), paddle.to_tensor([3])),
        (lambda i: 6 // i, paddle.to_tensor([1]), paddle.to_tensor([0])),
    ],
)
def test_an_op_whose_result_is_unused_still_raises(check, good, bad):
    def passes(value):
        try:
            check(value)
        except Exception:
            return False
        return True

    compiled = whole(passes)
    assert [compiled(good), compiled(bad), compiled(good)] == [True, False, True]


@pytest.mark.parametrize(
    "view", [lambda it: it, lambda it: map(int, it), lambda it: (n for _, n in enumerate(it))]
)
def test_a_loop_shares_its_iterator_with_code_that_is_not_compiled(view, during_graph):
    def function(x, items, taken):
        for item in view(items):
            x = x + 1
            taken.append(item)
        return x

    items, taken = iter([1, 2, 3, 4]), []
    during_graph(lambda: taken.extend(itertools.islice(items, 1)))
    result = paddlefx.compile(function, "paddle")(X, items, taken)
    assert sorted(taken) == [1, 2, 3, 4]
    np.testing.assert_array_equal(result, X + 3)


def test_a_signal_in_a_finalizer_is_not_lost_while_compiling(during_graph):
    def handler(number, frame):
        raise ValueError("alarm")

    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGUSR1)

    hook, earlier = sys.unraisablehook, signal.signal(signal.SIGUSR1, handler)
    try:
        during_graph(Garbage)
        with pytest.raises(ValueError, match="alarm"):
            whole(lambda x: x + 1, "paddle")(X)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert sys.unraisablehook is hook
