"""Keep a costly answer for those who ask again and again, while its inputs keep changing."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from time import monotonic
from typing import Any, TypeVar

Answer = TypeVar("Answer")

# So that working it out takes a twentieth of a core at most.
_PAUSE_PER_S = 20


@dataclass
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    #: The answer, its version, and when the pause after it ends.
    latest: tuple[Any, object, float] | None = None


def paced(key: Hashable, version: object, work: Callable[[], Answer]) -> tuple[Answer, bool]:
    """The answer, and whether it is that of an earlier `version`. It never is of another `key`."""
    kept = _kept(key)
    if latest := kept.latest:
        answer, its_version, pause_ends = latest
        if its_version == version or monotonic() < pause_ends or kept.lock.locked():
            return answer, its_version != version
    with kept.lock:
        if (newer := kept.latest) and newer is not latest:
            return newer[0], newer[1] != version
        began, answer, ended = monotonic(), work(), monotonic()
        kept.latest = answer, version, ended + _PAUSE_PER_S * (ended - began)
        return answer, False


@lru_cache(16)
def _kept(_: Hashable) -> _Kept:
    return _Kept()
