"""The Triton back end: one source, schedule and set of buffers, whether launched on a GPU or interpreted."""
