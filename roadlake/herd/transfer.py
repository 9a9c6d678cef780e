"""Fetch files in parallel into a folder that appears whole or not at all."""

import hashlib
import logging
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from roadlake.base.locks import sole_lock
from roadlake.base.retry import despite
from roadlake.errors import InputError, ServiceError

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 20

_TRIES, _FIRST_WAIT_S = 4, 0.6
_PROGRESS_EVERY_S = 1


@dataclass(frozen=True)
class WantedFile:
    #: Below the target folder, with no leading slash.
    name: str
    size: int | None
    sha256: str | None


class Incoming(NamedTuple):
    chunks: Iterator[bytes]
    md5: str | None = None


Source = Callable[[WantedFile], AbstractContextManager[Incoming]]


class PassingError(ServiceError):
    """Worth another try. Its text is the cause alone."""


@dataclass(frozen=True)
class Transport:
    threads: int = 10
    #: None waits for ever.
    timeout_s: float | None = 50
    proxy: str | None = None
    endpoint: str | None = None
    keys: tuple[str, str] | None = field(default=None, repr=False)


def checked_path(path: str) -> str:
    """A server's word for where a file goes."""
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise InputError(
            f"The server registered the path {path!r}, which is not a plain path inside the "
            "target folder.\nNothing was written. Have the registration corrected."
        )
    return path


@contextmanager
def filling(target: Path) -> Iterator[Path]:
    """Yields a draft folder, which becomes the target. The next try clears a killed one's."""
    target = target.resolve()
    draft = target.with_name(f".{target.name}.partial")
    _require_empty(target)
    new_parents = [folder for folder in target.parents if not folder.exists()]
    draft.mkdir(parents=True, exist_ok=True)
    with sole_lock(draft, InputError(f"Another download into {target} is under way.")):
        try:
            for left in draft.iterdir():
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            yield draft
            draft.replace(target)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            with suppress(OSError):
                for folder in new_parents:
                    folder.rmdir()
            raise


def _require_empty(target: Path) -> None:
    if target.exists() and any(target.iterdir()):
        raise InputError(
            f"The target folder {target} is not empty.\n"
            "Nothing was changed. Empty it, or choose another --localPath."
        )


class Transfer:
    def __init__(self, source: Source, folder: Path, threads: int) -> None:
        self._source, self._folder, self._threads = source, folder, threads
        self._stopped = threading.Event()
        self._received: dict[str, int] = {}

    def run(self, files: Sequence[WantedFile]) -> int:
        """Returns the number of bytes. The first failure stops the others."""
        self._received = dict.fromkeys((file.name for file in files), 0)
        for folder in {(self._folder / file.name).parent for file in files}:
            folder.mkdir(parents=True, exist_ok=True)
        pool = ThreadPoolExecutor(self._threads)
        try:
            waiting = {pool.submit(self._fetch, file) for file in files}
            while waiting:
                done, waiting = wait(waiting, _PROGRESS_EVERY_S, FIRST_EXCEPTION)
                for each in done:
                    each.result()
                counts = len(files) - len(waiting), len(files), sum(self._received.values()) / 1e6
                log.info("Downloaded %d of %d files, %.1f MB", *counts)
        finally:
            self._stopped.set()
            pool.shutdown(cancel_futures=True)
        return sum(self._received.values())

    def _fetch(self, file: WantedFile) -> None:
        try:
            attempt = partial(self._try, file)
            despite(PassingError, attempt, _TRIES, _FIRST_WAIT_S, sleep=self._stopped.wait)
        except PassingError as error:
            raise ServiceError(
                f"{file.name!r} failed {_TRIES} times: {error}.\n"
                "Nothing was kept, so the same command can be run again."
            ) from None

    def _try(self, file: WantedFile) -> None:
        if self._stopped.is_set():
            return
        size = 0
        with self._source(file) as incoming, (self._folder / file.name).open("wb") as out:
            expected = file.sha256 or incoming.md5
            digest = hashlib.new("sha256" if file.sha256 else "md5", usedforsecurity=False)
            for chunk in incoming.chunks:
                self._received[file.name] = size = size + len(chunk)
                if self._stopped.is_set() or (file.size is not None and size > file.size):
                    break
                digest.update(chunk)
                out.write(chunk)
        if file.size is not None and size != file.size:
            raise PassingError(
                f"it is damaged (its size is not the {file.size:,} bytes registered)"
            )
        if expected and digest.hexdigest() != expected:
            raise PassingError("it is damaged (its checksum differs)")
