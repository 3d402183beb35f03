"""A compiler for PaddlePaddle."""
