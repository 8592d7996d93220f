"""The graph: its node, its primitives and their types."""
