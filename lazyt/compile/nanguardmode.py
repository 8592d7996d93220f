"""`NanGuardMode`, under Theano's import path."""

from lazyt.inspection.nans import NanGuardError, NanGuardMode

__all__ = ["NanGuardError", "NanGuardMode"]
