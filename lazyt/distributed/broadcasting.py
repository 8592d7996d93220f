"""`broadcast`: one rank's values of shared variables, for all."""

import functools
from collections.abc import Iterable

import torch
import torch.distributed as dist

from lazyt.core.expr import Variable
from lazyt.distributed.group import has_group, together, world_size
from lazyt.runtime.devices import current_backend
from lazyt.runtime.shared import SharedVariable


def broadcast(variables: SharedVariable | Iterable[SharedVariable], source: int = 0) -> None:
    """Give shared variables, now, the values that they have on the rank `source`. Their shapes must agree already.

    All travel in one collective, so either all change or none does.
    """
    listed = [variables] if isinstance(variables, Variable) else list(variables)
    shared = [x for x in listed if isinstance(x, SharedVariable)]
    if len(shared) < len(listed):
        raise TypeError(f"broadcast takes a shared variable or a list of them, not {variables!r:.80}")
    if source not in range(world_size()):
        raise ValueError(f"source must be a rank from 0 to {world_size() - 1}, not {source!r}")
    if not has_group() or not shared:
        return
    device = current_backend().device
    values = [x.get_value(return_internal_type=True).to(device) for x in shared]
    pieces = [value.view(-1).view(torch.uint8) for value in values]
    what = f"a broadcast from rank {source} of " + ", ".join(f"{x.dtype}{list(x.shape)}" for x in values)
    together(functools.partial(dist.broadcast, src=source), joined := torch.cat(pieces), what)
    for x, value, piece, received in zip(shared, values, pieces, joined.split([len(piece) for piece in pieces])):
        piece.copy_(received)
        x.set_value(value)
