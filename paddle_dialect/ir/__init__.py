"""Graphs, their nodes, tensors and weights, and how an op is declared."""
