"""Tell a lock's holder that is slow from one that is frozen, and lock files on those terms."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from roadlake.errors import RoadlakeError, ServiceError

#: A holder that gives no sign of life for this long counts as frozen.
SILENCE_S = 30.0
_BEATS_PER_SILENCE = 6
_POLL_S = 0.01


class FrozenHolderError(ServiceError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"A frozen process holds {path}.\nNothing was changed. Resume it or end it; "
            "`lsof` on that file names it."
        )


def beat_s() -> float:
    return SILENCE_S / _BEATS_PER_SILENCE


@contextmanager
def heartbeat(beat: Callable[[], object]) -> Iterator[None]:
    """Call `beat` regularly from a thread, which freezes when its process does."""
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(beat_s()):
            beat()

    threading.Thread(target=keep_beating, name="heartbeat", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Waits for as long as the holder is alive. A frozen one keeps the lock: it would write on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        wait_for_lock(file.fileno(), path)
        try:
            with heartbeat(partial(_touch, path)):
                yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may still have the file open.


@contextmanager
def sole_lock(path: Path, refusal: RoadlakeError) -> Iterator[None]:
    """For what must not run twice at once. It does not wait. `path` is a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o666)
    try:
        if not try_lock(descriptor):
            raise refusal
        yield
    finally:
        os.close(descriptor)


def wait_for_lock(descriptor: int, path: Path) -> None:
    """The lock lasts until the file is closed. A holder shows life by touching the file."""
    seen, seen_at = None, time.monotonic()
    while not try_lock(descriptor):
        if (touched := os.fstat(descriptor).st_mtime_ns) != seen:
            seen, seen_at = touched, time.monotonic()
        elif time.monotonic() - seen_at > SILENCE_S:
            raise FrozenHolderError(path)
        time.sleep(_POLL_S)


def try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)
