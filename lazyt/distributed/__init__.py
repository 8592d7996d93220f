"""Data-parallel work on torch.distributed. With no process group, everything here acts as for a single rank."""

from lazyt.distributed.broadcasting import broadcast
from lazyt.distributed.group import CollectiveError, init, rank, world_size
from lazyt.distributed.reduction import all_reduce
from lazyt.distributed.streams import RandomStreams

__all__ = ["CollectiveError", "RandomStreams", "all_reduce", "broadcast", "init", "rank", "world_size"]
