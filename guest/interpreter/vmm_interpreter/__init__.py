"""A Python that keeps its variables between calls; see docs/interpreter.md."""
