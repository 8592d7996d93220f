"""Compiled code on disk, for later processes. An entry that is missing, damaged or not the user's own is a miss."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lazyt.core.settings import config

MOST_BYTES = 2**30
FOLDERS = 256  # each keeps to its share of the limit, so that a write lists few files
_DIGEST_BYTES = hashlib.sha256().digest_size


@functools.cache
def _release() -> str:
    """Any change to lazyt's own files counts as a new version."""
    files = sorted(
        (str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in Path(__file__).parents[1].rglob("*.py")
    )
    return hashlib.sha256(repr((sys.version, np.__version__, files)).encode()).hexdigest()


def _path(key: object) -> Path:
    digest = hashlib.sha256(repr((_release(), key)).encode()).digest()
    return Path(config.cache_dir, f"{os.getuid()}-{digest[0] % FOLDERS:02x}", digest.hex())


def _seal(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def read(key: object) -> bytes | None:
    """`key` is anything whose repr says all that the entry depends on, apart from lazyt and Python themselves."""
    with contextlib.suppress(OSError), (path := _path(key)).open("rb") as file:
        stat, seal, data = os.fstat(file.fileno()), file.read(_DIGEST_BYTES), file.read()
        if stat.st_uid == os.getuid() and not stat.st_mode & 0o022 and seal == _seal(path, data):
            return data
    return None


def write(key: object, data: bytes) -> None:
    """Does nothing if the disk is full or read-only."""
    if (room := MOST_BYTES // FOLDERS - len(data) - _DIGEST_BYTES) < 0:
        return
    with contextlib.suppress(OSError):
        (path := _path(key)).parent.mkdir(0o700, parents=True, exist_ok=True)
        for entry in sorted(path.parent.iterdir(), key=lambda entry: -entry.stat().st_atime):
            if (room := room - entry.stat().st_size) < 0:
                entry.unlink()
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(path, data) + data)
            os.replace(draft, path)
        except BaseException:
            os.unlink(draft)  # or it would take the last of a full disk
            raise


def fetch(key: object, make: Callable[[], bytes]) -> bytes:
    if (data := read(key)) is None:
        write(key, data := make())
    return data
