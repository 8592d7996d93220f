"""`theano.config`, and the `THEANO_FLAGS` and `.theanorc` that fill it."""

import configparser
import os
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lazyt
from lazyt.runtime import devices

_EFFECTIVE = ("floatX", "device")
_SECTIONS = {
    *("DebugMode", "NanGuardMode", "blas", "cmodule", "compile", "conv", "cuda", "dnn", "dnn.conv", "experimental"),
    *("gcc", "gpu", "gpuarray", "lib", "magma", "metaopt", "nvcc", "profiling", "scan", "tensor", "traceback"),
    *("unittests", "vm", "warn"),
}
# The flags that have no effect, starting with Theano's defaults for those that programs read.
_inert: dict[str, Any] = {
    "allow_gc": True,
    "blas.ldflags": "",
    "cast_policy": "custom",
    "compute_test_value": "off",
    "cxx": "",
    "dnn.enabled": "auto",
    "exception_verbosity": "low",
    "force_device": False,
    "linker": "cvm",
    "mode": "Mode",
    "on_unused_input": "raise",
    "openmp": False,
    "optimizer": "o4",
    "optimizer_excluding": "",
    "optimizer_including": "",
    "profile": False,
    "scan.allow_gc": False,
    "warn_float64": "ignore",
}


class Flags:
    """The flags whose dotted names start with `prefix`, as attributes."""

    def __init__(self, prefix: str = "") -> None:
        self.__dict__["_prefix"] = prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        flag = self._prefix + name
        if flag == "floatX":
            return lazyt.config.floatX
        if flag == "device":
            return str(devices.current_backend().device).replace(":", "")
        if flag in ("compiledir", "base_compiledir"):
            return _inert.get(flag, lazyt.config.cache_dir)
        if flag in _SECTIONS or any(other.startswith(flag + ".") for other in _inert):
            return Flags(flag + ".")
        if flag not in _inert:
            raise AttributeError(f"theano.config.{flag} has not been set, and means nothing to lazyt")
        return _inert[flag]

    def __setattr__(self, name: str, value: Any) -> None:
        _assign(self._prefix + name, value)

    def __repr__(self) -> str:
        known = {name: getattr(lazyt.config, name) for name in _EFFECTIVE} | _inert
        return "\n".join(f"{flag} = {value}" for flag, value in known.items() if flag.startswith(self._prefix))


config = Flags()


def _assign(flag: str, value: Any) -> None:
    if flag == "device" and (gpu := re.fullmatch(r"(?:gpu|cuda)(\d*)", str(value))):
        value = f"cuda:{gpu[1]}" if gpu[1] else "cuda"
    if flag in _EFFECTIVE:
        setattr(lazyt.config, flag, value)
    else:
        _inert[flag] = value


@contextmanager
def change_flags(args: Any = (), **flags: Any) -> Iterator[None]:
    """Set flags for a `with` block or a decorated function. Dotted names go in a dict."""
    effective, inert = {name: getattr(lazyt.config, name) for name in _EFFECTIVE}, dict(_inert)
    changes = dict(args, **flags)
    try:
        for flag, value in changes.items():
            _assign(flag, value)
        yield
    finally:
        for flag in changes:
            _inert.pop(flag, None)
            if flag in effective or flag in inert:
                _assign(flag, (effective | inert)[flag])


def load() -> None:
    """Later sources win: Theano's float64, each .theanorc, lazyt's own environment variables, THEANO_FLAGS."""
    paths = os.environ.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"])).split(os.pathsep)
    own = {name: value for name in _EFFECTIVE if (value := os.environ.get(f"LAZYT_{name.upper()}"))}
    sources: list[tuple[str, Mapping[str, str]]] = [
        ("the defaults", {"floatX": "float64"}),
        *((path, _from_file(path)) for path in map(os.path.expanduser, paths) if os.path.isfile(path)),
        ("the environment", own),
        ("THEANO_FLAGS", _from_text(os.environ.get("THEANO_FLAGS", ""))),
    ]
    chosen = {_spelt(flag): (value, source) for source, flags in sources for flag, value in flags.items()}
    for flag, (value, source) in chosen.items():
        try:
            _assign(flag, {"True": True, "False": False}.get(value, value))
        except ValueError as error:
            raise ValueError(f"{flag}={value} in {source}: {error}") from None


def _spelt(flag: str) -> str:
    """A misspelt `floatx` must not pass for a flag that has no effect."""
    return next((name for name in _EFFECTIVE if name.lower() == flag.lower()), flag)


def _from_file(path: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment,method-assign]  # keeps the case of names
    try:
        # An indented flag would otherwise continue the value above it.
        parser.read_file(map(str.strip, Path(path).read_text("utf-8-sig").splitlines()), path)
    except (configparser.Error, UnicodeError) as error:
        raise ValueError(f"{path} must be UTF-8 text with `name = value` lines under [global]: {error}") from None
    return {
        name if section.strip().lower() == "global" else f"{section}.{name}": value.strip("'\"")
        for section in parser.sections()
        for name, value in parser.items(section)
    }


def _from_text(text: str) -> dict[str, str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = ",", True, ""
    try:
        entries = [entry.partition("=") for entry in lexer if entry.strip()]
    except ValueError as error:
        raise ValueError(f"THEANO_FLAGS={text} cannot be read: {error}") from None
    for name, equals, _ in entries:
        if not equals:
            warnings.warn(f"THEANO_FLAGS gives {name.strip()!r} no value, so it is ignored", stacklevel=2)
    return {name.strip(): value.strip() for name, equals, value in entries if equals}
