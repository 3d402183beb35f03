"""Paddle as an adapter of the runtime: its tensors, autograd and LoD."""
