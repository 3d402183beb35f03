"""The fusions, by family. Each is a source pattern, constraints and a result."""
