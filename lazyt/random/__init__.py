"""Random draws, as ordinary graph operations on a counter."""
