"""Theano's import path for `RandomStreams`."""

from lazyt.random.streams import RandomStreams

__all__ = ["RandomStreams"]
