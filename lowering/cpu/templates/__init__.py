"""Generates the code of one stage: a plain loop nest, or a register-tiled contraction."""
