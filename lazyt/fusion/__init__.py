"""The planner: from a graph and a call's sizes to kernels, buffers and a schedule, all plain data."""
