"""`python -m lazyt.theano`: runs a script or a module as Python would, with `theano` installed."""

import os
import runpy
import sys

from lazyt.theano import install

USAGE = "usage: python -m lazyt.theano (script.py | -m module) [arguments]"


def main(arguments: list[str]) -> None:
    match arguments:
        case ["-h" | "--help"]:
            print(USAGE)
        case ["-m", module, *rest]:
            _prepare([module, *rest])
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"lazyt.theano: there is no file {script!r}")
            _prepare(arguments)
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(USAGE)


def _prepare(argv: list[str]) -> None:
    try:
        install()
    except ValueError as error:  # a bad setting, of which a traceback would say nothing
        sys.exit(f"lazyt.theano: {error}")
    sys.argv = argv


if __name__ == "__main__":
    main(sys.argv[1:])
