"""Utilities that every layer may import. They know nothing of ops."""
