import subprocess
import sys
import types

import pytest

from harness.processes import assert_runs_without
from paddlefx.paddle_dialect.support.paddle_version import require_paddle


def test_missing_paddle_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", None)
    with pytest.raises(ImportError, match=r"not installed.*pip install"):
        require_paddle()


@pytest.mark.parametrize("version", ["2.6.2", "3.2.9"])
def test_old_paddle_is_named(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "paddle", types.SimpleNamespace(__version__=version))
    with pytest.raises(ImportError, match=f"3.3 or later, not {version}.*pip install"):
        require_paddle()


def test_importing_paddlefx_does_not_import_paddle():
    code = "import sys, paddlefx; sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_tested_release_gets_compiled_gradients():
    from paddlefx.lowering.paddle.autograd import can_attach

    assert can_attach()


ON_ANOTHER_RELEASE = """
import numpy as np, paddle, tempfile
paddle.__version__ = "3.9.0"
engine = paddle.base.core.eager
before = engine.run_backward, engine.run_partial_grad
import paddlefx
from paddlefx._cli.opt import main

paddle.seed(0)
model = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.BatchNorm2D(4), paddle.nn.Tanh())
compiled, x = paddlefx.compile(model, full_graph=True), paddle.randn([2, 3, 5, 5])
x.stop_gradient = False

def observe(run):
    model.clear_gradients()
    loss = run(x).square().sum()
    loss.backward(retain_graph=True)
    seen = paddle.grad(loss, x, retain_graph=True)
    loss.backward()
    return [loss, *seen, model[0].weight.grad.clone()]

for mode in model.train, model.eval:
    mode()
    for got, expected in zip(observe(compiled), observe(model)):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-4, atol=1e-4)
assert before == (engine.run_backward, engine.run_partial_grad)

with paddle.no_grad():
    for _ in range(2):
        np.testing.assert_allclose(compiled(x).numpy(), model(x).numpy(), atol=1e-5)
        np.from_dlpack(model[0].weight.detach())[1] += 1
    assert "native kernel" in repr(paddlefx.explain(model, x))

with tempfile.TemporaryDirectory() as folder:
    paddlefx.export(model, x).save(f"{folder}/a.mlir")
    assert not main([f"{folder}/a.mlir", "--emit", "paddle", "-o", f"{folder}/b"])
    saved = paddle.jit.load(f"{folder}/b")
    np.testing.assert_allclose(saved(x).numpy(), model(x).numpy(), atol=1e-5)
"""


def test_another_release_is_served_by_public_calls():
    assert_runs_without([], ON_ANOTHER_RELEASE)
