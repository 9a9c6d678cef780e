"""SQLAlchemy engines that compile each statement once in a process.

Each step of a run opens its project anew, and compiling takes longer than most statements do.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.util import LRUCache


class _Compiled(LRUCache):
    """SQLAlchemy's keys begin with the engine's own dialect, where its kind is enough."""

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(_shared(key), default)

    def __setitem__(self, key: Any, compiled: Any) -> None:
        super().__setitem__(_shared(key), compiled)


_compiled = _Compiled(1000)


def new_engine(url: sa.URL, **options: Any) -> sa.Engine:
    return sa.create_engine(url, execution_options={"compiled_cache": _compiled}, **options)


def _shared(key: tuple[Any, ...]) -> tuple[Any, ...]:
    dialect, *statement = key
    return type(dialect), dialect.server_version_info, *statement
