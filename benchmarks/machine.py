"""Choosing the device to measure, and naming it. Imports torch late, to keep it out of the peers' processes."""

import argparse
import importlib.metadata
import importlib.util
import platform
import re
from collections.abc import Iterable
from pathlib import Path


def add_device_option(parser: argparse.ArgumentParser, default: str = "auto") -> None:
    parser.add_argument("--device", type=_resolve, default=default, help=f"auto, cpu or cuda (default: {default})")


def _resolve(device: str) -> str:
    import torch

    if device not in ("auto", "cpu", "cuda"):
        raise argparse.ArgumentTypeError(f"must be auto, cpu or cuda, not {device!r}")
    if device == "cuda" and not torch.cuda.is_available():
        raise argparse.ArgumentTypeError(f"torch {torch.__version__} sees no GPU; pass --device cpu to run without one")
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return device


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def describe(device: str, peers: Iterable[str] = ()) -> str:
    """The hardware, and the version of each library that a figure depends on."""
    import lazyt

    packages = dict.fromkeys(["torch", "triton" if device == "cuda" else "llvmlite", "numpy", *peers])
    versions = [f"{name} {importlib.metadata.version(name)}" for name in packages if name != "lazyt"]
    return f"{_hardware(device)}. Python {platform.python_version()}, lazyt {lazyt.__version__}, {', '.join(versions)}."


def _hardware(device: str) -> str:
    import torch

    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} threads"
