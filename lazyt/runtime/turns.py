"""Functions and shared variables that are connected have one lock, so a call takes one however many it uses."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

PATIENCE = 0.01  # seconds to wait for a second lock, before letting go of the first


class Turn:
    """One user's access to the lock of its group, which is joined with the groups of the `others`.

    `lock` changes when groups join, though only while it is held: whoever gets it must see that it is still theirs.
    It is re-entrant, so that a signal handler or a user's operation can read variables in the middle of a call.
    """

    __slots__ = ("__weakref__", "_group", "is_running", "lock")

    def __init__(self, others: Iterable["Turn"] = ()) -> None:
        self.lock, self._group, self.is_running = threading.RLock(), weakref.WeakSet([self]), False
        _all.add(self)
        for other in others:
            self._join(other)

    @contextmanager
    def taken(self) -> Iterator[None]:
        while True:
            with (lock := self.lock):
                if lock is self.lock:
                    yield
                    return

    def _join(self, other: "Turn") -> None:
        while self.lock is not other.lock:
            with other.taken():
                if (lock := self.lock).acquire(timeout=PATIENCE):
                    try:
                        if lock is self.lock and lock is not other.lock:
                            smaller, larger = sorted([self, other], key=lambda turn: len(turn._group))
                            larger._adopt(list(smaller._group))
                    finally:
                        lock.release()

    def _adopt(self, members: list["Turn"]) -> None:
        self._group.update(members)
        for member in members:
            member._group, member.lock = self._group, self.lock


_all = weakref.WeakSet[Turn]()


def _free_all() -> None:
    for turn in _all:
        turn.lock._at_fork_reinit()  # type: ignore[attr-defined]
        turn.is_running = False


os.register_at_fork(after_in_child=_free_all)
