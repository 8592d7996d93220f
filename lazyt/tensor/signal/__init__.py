"""Pooling, and convolution of images that have no channels."""
# ruff: noqa: F401

from lazyt.tensor.signal import conv, downsample, pool
