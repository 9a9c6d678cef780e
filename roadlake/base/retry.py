"""Trying again: how long to wait, and after which errors."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception, stop_before_delay

from roadlake.errors import ConflictError

Result = TypeVar("Result")


def backoff_s(failures: int, first_s: float, longest_s: float) -> float:
    """The wait after that many failures in a row: `first_s` after one, then doubling."""
    return min(first_s * 2.0 ** min(failures - 1, 64), longest_s)


def despite(
    passing: type[Exception] | tuple[type[Exception], ...],
    work: Callable[[], Result],
    tries: float = math.inf,
    first_s: float = 0,
    longest_s: float = math.inf,
    *,
    within_s: float = math.inf,
    unless: Callable[[Any], bool] = lambda error: False,
    sleep: Callable[[float], Any] = time.sleep,
) -> Result:
    """Call `work` again after an error that may pass. When it gives up, the last one is raised."""
    again = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, passing) and not unless(error)),
        stop=lambda state: state.attempt_number >= tries or stop_before_delay(within_s)(state),
        wait=lambda state: backoff_s(state.attempt_number, first_s, longest_s),
        sleep=sleep,
        reraise=True,
    )
    return again(work)


def despite_conflicts(work: Callable[[], Result], tries: float = math.inf) -> Result:
    """`work` must read anew what it builds on. No wait is needed: the other writer has finished."""
    return despite(ConflictError, work, tries)
