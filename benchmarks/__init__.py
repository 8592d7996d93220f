"""Speed measurements. Run each from the repository root, as `python -m benchmarks.throughput`."""
