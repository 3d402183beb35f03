import shutil
from xml.etree import ElementTree

import paddle
import pytest
from paddle import nn

import paddlefx
from paddlefx._cli import opt

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
AWKWARD = '<b>"层" & \\N</b>]; x -> y'


def texts(svg):
    return [text.strip() for text in ElementTree.fromstring(svg).itertext()]


@needs_graphviz
def test_names_and_shapes_reach_the_picture_as_text():
    traced = paddlefx.symbolic_trace(nn.Sequential((AWKWARD, nn.Linear(3, 5))))
    paddlefx.propagate_shapes(traced, paddle.ones([2, 3]))
    shown = texts(paddlefx.FxGraphViewer(traced, AWKWARD)._repr_svg_())
    assert shown.count(AWKWARD) == 2
    assert any(text.startswith("2 \N{MULTIPLICATION SIGN} 5") for text in shown)


@needs_graphviz
def test_pfx_opt_marks_fused_ops(tmp_path):
    paddlefx.export(nn.Linear(3, 5), paddle.ones([2, 3])).save(tmp_path / "m.mlir")
    assert (
        opt.main([f"{tmp_path}/m.mlir", "--fc-fuse", "--emit=svg", "-o", f"{tmp_path}/m.svg"]) == 0
    )
    assert {"fc", "fused"} <= set(texts((tmp_path / "m.svg").read_text("utf-8")))


def test_without_graphviz_only_svg_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    viewer = paddlefx.FxGraphViewer(paddlefx.symbolic_trace(lambda x: x.tanh()))
    viewer.get_graph_dot().write_raw(tmp_path / "raw.dot")
    assert "tanh" in (tmp_path / "raw.dot").read_text("utf-8")
    with pytest.raises(paddlefx.PaddlefxError, match="needs Graphviz"):
        viewer.save(tmp_path / "m.svg")
