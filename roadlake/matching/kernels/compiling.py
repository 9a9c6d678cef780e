"""How this package's functions are compiled.

They allocate nothing, so they run without Numba's reference counting, which would otherwise cost
more than their arithmetic. Callers provide all arrays, and indices are not checked.
"""

import hashlib
from collections.abc import Callable
from numbers import Number
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np

from roadlake.maps import grid, rules, stopping

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
_CONSTANTS = [Path(str(module.__file__)) for module in (grid, rules, stopping)]
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), *_CONSTANTS]
_SOURCES_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()

# Numba compiles a function again for each kind of integer that it is given, constants included.
wide: Callable[[Any], Any] = np.int64


def kernel(function: Function) -> Function:
    """For functions that Python calls. They release the GIL and are cached on disk.

    One in another package may call this package's functions, and import numbers from anywhere.
    """
    # Numba names its cache files after the function, and notices no change in any other file.
    numbers = [pair for pair in function.__globals__.items() if isinstance(pair[1], Number)]
    digest = hashlib.sha256(f"{_SOURCES_DIGEST} {sorted(numbers)}".encode()).hexdigest()[:12]
    function.__qualname__ += f"_{digest}"
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)


def compiled(function: Function) -> Function:
    """For functions that only other compiled functions may call."""
    return numba.njit(**_INNER_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Like `compiled`, for small functions in inner loops."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)
