"""Symbolic sizes, what is known about them, and the guards under which that holds."""
