"""The paddle dialect: its ops, graphs, parameter table, text and passes."""

from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.ir.dtypes import DType
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.module import Module
from paddlefx.paddle_dialect.ir.node import Node
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops import control
from paddlefx.paddle_dialect.sizes.expressions import Size
from paddlefx.paddle_dialect.support.errors import Origin

__all__ = ["DType", "Graph", "Module", "Node", "Origin", "Size", "Tensor", "control", "ops"]
