"""The paddle dialect: its ops, graphs, parameter table, text and passes."""

from paddlefx.paddle_dialect import control, ops
from paddlefx.paddle_dialect.dtypes import DType
from paddlefx.paddle_dialect.errors import Origin
from paddlefx.paddle_dialect.graph import Graph
from paddlefx.paddle_dialect.module import Module
from paddlefx.paddle_dialect.node import Node
from paddlefx.paddle_dialect.sizes import Size
from paddlefx.paddle_dialect.tensor import Tensor

__all__ = ["DType", "Graph", "Module", "Node", "Origin", "Size", "Tensor", "control", "ops"]
