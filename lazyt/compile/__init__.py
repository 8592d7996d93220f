"""Theano's import path for modes."""
