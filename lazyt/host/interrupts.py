"""Keeps Ctrl-C from landing between the writes to two shared variables."""

import signal
import threading
from typing import Any


class Deferred:
    """Ctrl-C takes effect at the end of this context. Only the main thread is ever interrupted."""

    def __enter__(self) -> None:
        self._arrived: tuple[Any, ...] = ()
        self._handler = (
            signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None
        )
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._note)

    def _note(self, *arguments: Any) -> None:
        self._arrived = arguments

    def __exit__(self, *error: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
            if self._arrived:
                self._handler(*self._arrived)
