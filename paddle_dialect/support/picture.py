"""Boxes and arrows for Graphviz: the look that drawings of the dialect and of FX graphs share."""

import html
import re
import shutil
import subprocess
from collections.abc import Sequence

import pydot

from paddlefx.paddle_dialect.support.errors import PaddlefxError

# The first pattern that an op's name holds gives its fill and its outline.
_COLOURS = {
    r"^(input|output)$": ("#ffffff", "#334155"),
    r"^(parameter|constant)$": ("#f1f5f9", "#94a3b8"),
    r"conv(?!ert)": ("#dbeafe", "#2563eb"),
    r"matmul|linear|fc|attention|transformer|feedforward|gru|lstm|rnn|mat_sub": (
        "#ede9fe",
        "#7c3aed",
    ),
    r"norm|_bn_|softmax": ("#fef3c7", "#d97706"),
    r"elu|silu|sigmoid|tanh|swish|mish|softplus|clip": ("#dcfce7", "#16a34a"),
    r"pool|mean|sum|max|min|embedding|interp": ("#cffafe", "#0891b2"),
    r"shape|transpose|flatten|squeeze|concat|split|slice|stack|get|expand|pad": (
        "#f5f5f4",
        "#78716c",
    ),
    r"": ("#ffe4e6", "#e11d48"),
}
_FONT = "Helvetica"


class Picture:
    def __init__(self, title: str = "") -> None:
        self.dot = pydot.Dot("paddlefx", ranksep="0.22", nodesep="0.3", pad="0.2", bgcolor="white")
        self.dot.set_node_defaults(shape="box", fontname=_FONT, fontsize="11", margin="0.1,0.04")
        self.dot.set_edge_defaults(color='"#64748b"', arrowsize="0.6")
        if title:
            label = f"<<b>{_escaped(title)}</b><br/> >"
            self.dot.set_graph_defaults(label=label, labelloc="t", fontname=_FONT, fontsize="14")
        self._count = 0

    def box(
        self, title: str, details: Sequence[str], kind: str = "", is_fused: bool = False
    ) -> str:
        """Add a box, coloured by `kind` or else by its title, and return its id."""
        name = (kind or title).lower()
        fill, outline = next(pair for pattern, pair in _COLOURS.items() if re.search(pattern, name))
        lines = [f"<b>{_escaped(title)}</b>"]
        lines += [
            f'<font point-size="9" color="#475569">{_escaped(d)}</font>' for d in details if d
        ]
        self._count += 1
        box = pydot.Node(f"n{self._count}", label=f"<{_table(lines)}>", style='"rounded,filled"')
        for key, value in {"fillcolor": f'"{fill}"', "color": f'"{outline}"'}.items():
            box.set(key, value)
        box.set("penwidth", "3" if is_fused else "1")
        self.dot.add_node(box)
        return f"n{self._count}"

    def arrow(self, start: str, end: str) -> None:
        self.dot.add_edge(pydot.Edge(start, end))

    def to_dot(self) -> str:
        return str(self.dot.to_string())

    def to_svg(self) -> str:
        if shutil.which("dot") is None:
            raise PaddlefxError(
                "drawing SVG needs Graphviz, whose `dot` is not on the PATH: install it (for "
                "instance with `apt install graphviz`), or ask for DOT, which needs nothing"
            )
        drawn = subprocess.run(["dot", "-Tsvg"], input=self.to_dot().encode(), capture_output=True)
        if drawn.returncode:
            raise PaddlefxError(f"Graphviz failed: {drawn.stderr.decode(errors='replace').strip()}")
        return drawn.stdout.decode()


def _table(lines: Sequence[str]) -> str:
    """Graphviz sets the rows of a table further apart than broken lines."""
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'


def _escaped(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return html.escape(printable).replace("\\", "\\\\")


def describe_type(dtype: str, shape: Sequence[object]) -> str:
    sizes = " \N{MULTIPLICATION SIGN} ".join(str(s) if isinstance(s, int) else "?" for s in shape)
    return f"{sizes or 'scalar'}  {dtype}"
