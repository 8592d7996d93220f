"""Random streams that differ between ranks."""

from typing import Any

import numpy as np

from lazyt.distributed.group import rank
from lazyt.random import streams


class RandomStreams(streams.RandomStreams):
    """One seed gives each rank an independent stream. That of rank 0 is the one that the plain class gives."""

    def seed(self, seed: Any = None) -> None:
        """Start this rank's stream again from `seed`, by default the first one."""
        entropy = self.default_instance_seed if seed is None else seed
        super().seed(np.random.SeedSequence(entropy, spawn_key=[rank()]) if rank() else entropy)
