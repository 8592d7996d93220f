"""Python functions of arrays, traced into graphs: `jit`, `value_and_grad`, and their place in torch."""
