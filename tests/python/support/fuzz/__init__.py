"""Seeded generators of programs and of damaged files. `dev.py fuzz` runs one at length."""
