"""Keeps `torch.compile` from tracing into lazyt. Importing this module loads torch's compiler."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.disable
def call_untraced(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)
