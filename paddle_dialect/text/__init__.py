"""Modules as MLIR text, as files and as drawings."""
