"""Refuses what the host could never hold. The system may grant such a request, and kill the process later."""

import os

HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_room(nbytes: int) -> int:
    if nbytes > HOST_BYTES:
        raise MemoryError(f"the call needs at least {nbytes:,} bytes, but the machine has {HOST_BYTES:,} of memory")
    return nbytes
