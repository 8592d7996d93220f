"""Tools to see what the compiler did, how long it takes to run, and where a NaN comes from."""
