"""Theano's import path for `rng_mrg`."""
# ruff: noqa: F401

from lazyt.sandbox import rng_mrg
