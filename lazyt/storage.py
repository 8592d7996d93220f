"""`save` and `load`: the values of shared variables and random states, in a safetensors file."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyt.host import interrupts
from lazyt.host.interchange import to_numpy, to_torch
from lazyt.random.streams import RandomStreams
from lazyt.runtime.function import Function
from lazyt.runtime.shared import Alias, SharedVariable
from lazyt.runtime.turns import Turn

if TYPE_CHECKING:
    from torch import Tensor

VERSION_KEY, VERSION = "lazyt_format", "1"


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write the values in `state`, which replace the file at `path` only once all are on disk.

    `state` is a shared variable, a `RandomStreams`, a function, or nested lists and dicts of those.
    """
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    variables, target = _variables(state), Path(path).resolve()
    with Turn(x.turn for x in variables.values()).taken():
        tensors = {name: to_torch(x.get_value()) for name, x in variables.items()}
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(prefix=".lazyt-", dir=target.parent) as folder:
        (draft := Path(folder, "draft")).touch()
        mode = (target if target.exists() else draft).stat().st_mode  # safetensors would make it private
        try:
            save_file(tensors, draft, {VERSION_KEY: VERSION})
        except SafetensorError as error:
            raise OSError(f"cannot save to {path}: {error}") from None
        with draft.open("rb") as file:
            os.fsync(file)
        draft.chmod(mode)
        os.replace(draft, target)


def load(path: str | os.PathLike[str], state: Any = None) -> dict[str, np.ndarray]:
    """The arrays in a file, by name. They also become the values of the variables in `state`, as `save` takes it.

    Unless the names, dtypes and shapes all match, that is a ValueError and no variable changes.
    """
    tensors = _read(path)
    if state is not None:
        variables = _variables(state)
        with Turn(x.turn for x in variables.values()).taken():
            if problems := list(_mismatches(tensors, variables)):
                raise ValueError(f"{path} does not match the variables, so none has changed: {'; '.join(problems)}")
            with interrupts.Deferred():
                for name, x in variables.items():
                    x.set_value(tensors[name])
    return {name: to_numpy(tensor) for name, tensor in tensors.items()}


def _read(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(os.fspath(path), "pt") as file:
            if (version := (file.metadata() or {}).get(VERSION_KEY, VERSION)) != VERSION:
                raise ValueError(f"{path} has format version {version}, but this lazyt reads {VERSION}: upgrade lazyt")
            # Copies, as the file is mapped and may be written over.
            return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from None


def _mismatches(tensors: Mapping[str, Tensor], variables: Mapping[str, SharedVariable]) -> Iterator[str]:
    def form(tensor: Tensor) -> str:
        return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

    for name, x in variables.items():
        if name not in tensors:
            yield f"{name!r} is not in the file"
        elif form(tensors[name]) != form(x.tensor):
            yield f"{name!r} is {form(tensors[name])} in the file, but the variable is {form(x.tensor)}"
    yield from (f"{name!r} is in the file, but has no variable" for name in tensors if name not in variables)


def _variables(state: Any) -> dict[str, SharedVariable]:
    variables: dict[str, SharedVariable] = {}
    for keys, x in _leaves([state] if isinstance(state, SharedVariable) else state, ()):
        if (name := ".".join(keys)) in variables or name == "__metadata__":
            raise ValueError(f"the name {name!r} is taken: give the variable another name or key")
        variables[name] = x.original if isinstance(x, Alias) else x
    return variables


def _leaves(part: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], SharedVariable]]:
    if isinstance(part, SharedVariable):
        yield keys, part
    elif isinstance(part, RandomStreams):
        yield from _leaves({k: state for k, (state, _) in enumerate(part.state_updates)}, keys)
    elif isinstance(part, Function):
        yield from _leaves(part.get_shared(), keys)
    elif isinstance(part, Mapping):
        for key, item in part.items():
            yield from _leaves(item, (*keys, str(key)))
    elif isinstance(part, list | tuple):
        names = [item.name if isinstance(item, SharedVariable) else None for item in part]
        counts = Counter(names)
        for k, (name, item) in enumerate(zip(names, part)):
            yield from _leaves(item, (*keys, str(name if name and counts[name] == 1 else k)))
    else:
        raise TypeError(
            "save and load take shared variables, RandomStreams, functions, and lists and dicts of those, "
            f"but {'.'.join(keys) or 'the state'} is {part!r:.80}"
        )
