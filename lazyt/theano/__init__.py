"""Runs programs written for Theano: after `install()`, `import theano` gives lazyt."""

import sys

from lazyt.theano import flags, importing, old_aliases, variables

__all__ = ["install"]


def install() -> None:
    """Provide `theano` and its submodules, and take on Theano's settings and its `==`, for the whole process."""
    if isinstance(sys.modules.get("theano"), importing.Facade):
        return
    if sys.modules.get("theano") is not None:
        raise RuntimeError("another theano is already imported: call lazyt.theano.install() before `import theano`")
    flags.load()
    old_aliases.restore()
    variables.adapt()
    importing.register()
