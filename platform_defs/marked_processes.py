"""End the processes that have a mark in their environment, orphans included."""

import time
from contextlib import suppress

import psutil

_ENDING_S = 30


def end_marked(name: str, value: str) -> None:
    while ours := _marked(name, value):
        # A process that is starting or ending shows no environment, but is still there.
        for process in list(ours):
            with suppress(psutil.NoSuchProcess):
                ours += process.children()
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        deadline = time.monotonic() + _ENDING_S
        while any(map(_is_alive, ours)) and time.monotonic() < deadline:
            time.sleep(0.05)


def _marked(name: str, value: str) -> list[psutil.Process]:
    # psutil would take a new process for an old one of the same id, and then leave it out.
    psutil.process_iter.cache_clear()
    everyone = psutil.process_iter(["environ"])
    return [each for each in everyone if (each.info["environ"] or {}).get(name) == value]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
