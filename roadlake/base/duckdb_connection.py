"""The one place where DuckDB is opened. By itself it starts five threads for each host core."""

from typing import TYPE_CHECKING

from roadlake.base.cores import usable_memory

if TYPE_CHECKING:
    import duckdb


def open_duckdb(
    spill_folder: str = "", memory_bytes: int = 10**9, threads: int = 1
) -> "duckdb.DuckDBPyConnection":
    """It gets at most a quarter of the container's memory, since other runs share that."""
    import duckdb  # Slow to import, and sensors never need it.

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "threads": threads,
        "async_threads": 0,
        "memory_limit": f"{min(memory_bytes, usable_memory() // 4)}B",
        "temp_directory": spill_folder,
    }
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")  # It would go to standard output.
    return connection
