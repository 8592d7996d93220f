"""The process group: joining it, and running one collective in it."""

import atexit
import os
import zlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from lazyt.core.settings import config
from lazyt.runtime.devices import current_backend

TIMEOUT = 300.0  # seconds, in which the slowest rank must also compile


class CollectiveError(RuntimeError):
    """Another rank has died, has not come in time, or is at a different collective. No shared variable has changed."""


def init(timeout: float = TIMEOUT, **options: Any) -> None:
    """Join the processes that `torchrun` started: through NCCL if lazyt's device is a GPU, and otherwise Gloo.

    A collective waits `timeout` seconds for the other ranks. `options` go to torch's `init_process_group`, for other
    launchers. With neither a launcher nor options, or in a group already, it does nothing.
    """
    if not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if _is_joined() or not (options or "WORLD_SIZE" in os.environ):
        return
    if config.device in ("auto", "cuda") and torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if (device := current_backend().device).type == "cuda":
        # Otherwise the host runs on past a collective that has yet to fail, and a watchdog then ends the process.
        os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")
        options = {"backend": "nccl", "device_id": device} | options
    dist.init_process_group(**{"backend": "gloo", **options}, timeout=timedelta(seconds=timeout))
    atexit.register(_leave)


def _is_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def _leave() -> None:
    if _is_joined():
        dist.destroy_process_group()


def has_group() -> bool:
    """Raises in a launched process that has not joined, which would otherwise train alone without a sign."""
    if not _is_joined() and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise RuntimeError("this is one of several processes, by WORLD_SIZE: call lazyt.distributed.init() first")
    return _is_joined()


def rank() -> int:
    """The number of this process, from 0."""
    return dist.get_rank() if has_group() else 0


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if has_group() else 1


def together(collective: Callable[[torch.Tensor], object], tensor: torch.Tensor, what: str) -> None:
    """Run `collective` on `tensor`, once all ranks are found to agree on `what` it is.

    The libraries match collectives by order alone. Given unlike ones, they mix up the data, abort or hang.
    """
    if not _is_joined():
        raise CollectiveError(f"{what} was compiled for a process group, but there is none now")
    own = torch.tensor([zlib.crc32(what.encode())], device=tensor.device)
    checksums = own.new_empty(world_size(), 1)
    try:
        dist.all_gather(list(checksums), own)
        found = checksums.flatten().tolist()
        others = [k for k, checksum in enumerate(found) if checksum != found[rank()]]
        if not others and tensor.numel():
            collective(tensor)
    except RuntimeError as error:
        raise CollectiveError(f"rank {rank()} lost contact with another rank in {what}: {error}") from error
    if others:
        raise CollectiveError(
            f"rank {rank()} is at {what}, but rank {others[0]} is not. All ranks must call the same functions in "
            "the same order, with equal shapes in each collective and equally many steps in a scan around one"
        )
