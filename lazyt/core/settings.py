"""The process-wide settings, exposed as `lazyt.config`."""

import os
import re

import platformdirs

_CHOICES = {
    "device": (r"auto|cpu|interpret|cuda(:\d+)?", "auto, cpu, interpret, cuda or cuda:N"),
    "floatX": (r"float32|float64", "float32 or float64"),
    "cache_dir": (r"(?s).+", "a path"),
}


class Config:
    """`device` is read when a function or shared variable is made, `floatX` when an expression is."""

    __slots__ = ("cache_dir", "device", "floatX")

    def __init__(self) -> None:
        self.device = os.environ.get("LAZYT_DEVICE") or "auto"
        self.floatX = os.environ.get("LAZYT_FLOATX") or "float32"
        self.cache_dir = os.environ.get("LAZYT_CACHE_DIR") or platformdirs.user_cache_dir("lazyt")

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _CHOICES:
            raise AttributeError(f"lazyt.config has no setting {name!r}; it has {', '.join(_CHOICES)}")
        pattern, choices = _CHOICES[name]
        if not re.fullmatch(pattern, str(value)):
            raise ValueError(f"lazyt.config.{name} (LAZYT_{name.upper()}) must be {choices}, not {value!r}")
        object.__setattr__(self, name, str(value))

    def __repr__(self) -> str:
        return f"Config(device={self.device!r}, floatX={self.floatX!r}, cache_dir={self.cache_dir!r})"


config = Config()
