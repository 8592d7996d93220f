"""What a forked child must put right, since it has only the thread that forked."""

import functools
import os
import sys
import threading
from contextlib import ExitStack
from typing import Any, TypeVar

Lock = TypeVar("Lock")

_awaited: list[Any] = []
_forking = threading.local()


def freed_in_child(lock: Lock) -> Lock:
    """For a global lock that may be held for long, over state that is valid at every moment."""
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


def awaited_by_fork(lock: Any, is_innermost: bool = False) -> Any:
    """For a global lock over state that a child could not use half changed.

    One that finalisers take `is_innermost`: a thread may need it while it holds any other.
    """
    _awaited.insert(len(_awaited) if is_innermost else 0, lock)
    return lock


def _take_awaited() -> None:
    _forking.held = ExitStack()
    for lock in _awaited.copy():
        _forking.held.enter_context(lock)


def _release_awaited() -> None:
    _forking.held.close()


def _leave_the_thread_pool() -> None:
    """OpenMP would wait for ever for threads that the child lacks, in torch's operations as in lazyt's."""
    if set_num_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        set_num_threads(1)


def _free_cached_properties() -> None:
    """In Python 3.11 each has one lock for all instances, which is held while any of them computes it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("lazyt.")]
    for kind in {kind for module in modules for kind in vars(module).values() if isinstance(kind, type)}:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"]._at_fork_reinit()


os.register_at_fork(before=_take_awaited, after_in_parent=_release_awaited, after_in_child=_release_awaited)
os.register_at_fork(after_in_child=_leave_the_thread_pool)
if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_free_cached_properties)
