"""What a call needs of the process that it runs in: memory, files, signals, NumPy and torch."""
