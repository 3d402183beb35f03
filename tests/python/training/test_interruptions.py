"""Training goes on through Ctrl-C and `fork`."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import paddle
import pytest

import paddlefx
from cases.training_cases import leaf
from harness.processes import exit_code
from harness.training_parity import assert_same
from paddlefx._runtime.driver import Driver


def step(run):
    x = leaf(3, 4)
    run(x).sum().backward()
    assert_same(x.grad, x.cos())


@pytest.mark.parametrize(
    ("owner", "name"),
    [(paddle.autograd.py_layer.PyLayerBackward, "backward"), (Driver, "compile")],
    ids=["entering", "compiling"],
)
def test_ctrl_c_in_backward_is_a_keyboard_interrupt(owner, name, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    run = paddlefx.compile(lambda x: x.sin(), full_graph=True)
    loss = run(leaf(3, 4)).sum()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, interrupt)
        loss.backward()
    step(run)


@pytest.mark.parametrize("half", ["forward", "backward"])
def test_a_fork_while_another_thread_compiles(half, monkeypatch):
    run, compile_graph = paddlefx.compile(lambda x: x.sin(), full_graph=True), Driver.compile
    started, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def held_up(compiler, graph):
        if os.getpid() == parent and graph.name.endswith(half):
            started.set()
            forked.wait(60)
        return compile_graph(compiler, graph)

    monkeypatch.setattr(Driver, "compile", held_up)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(step, run)
        assert started.wait(60)
        code = exit_code(lambda: step(run), 30)
        forked.set()
        call.result()
    assert code == 0
