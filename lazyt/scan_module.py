"""Theano's import path for `until`."""

from lazyt.scan import scan, until

__all__ = ["scan", "until"]
