"""Keep files in a folder, safely through crashes and beside other writers."""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from roadlake.base import locks
from roadlake.base.retry import despite
from roadlake.errors import MissingFileError, NoSpaceError, ServiceError
from roadlake.lake.storage.paths import checked, folder_prefix

_DRAFT_SUFFIX = ".partial"
_WRITE_ATTEMPTS = 100
# A file that changed more recently may still be being copied.
_SETTLED_S = 10


class LocalStorage:
    """A path has one draft file, so a killed write is cleared by its next write or delete."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def make_root(self) -> None:
        with _explained("write", self.root):
            self.root.mkdir(parents=True, exist_ok=True)
            _sync(self.root.parent)

    def write(self, path: str, content: bytes | pa.Buffer) -> None:
        target = self.root / checked(path)
        with _explained("write", target):
            outermost = self.root if self.root.exists() else self.root.parent
            # A delete may prune the folder while it is still empty.
            pruned = FileNotFoundError, FileExistsError
            despite(pruned, lambda: _replace(target, content), _WRITE_ATTEMPTS)
            # Whoever made a folder may have died before syncing it, so sync them all.
            for folder in target.parents[: len(target.relative_to(outermost).parts)]:
                _sync(folder)

    def open(self, path: str) -> pa.NativeFile:
        target = self.root / checked(path)
        with _explained("read", target):
            try:
                return pa.OSFile(str(target))
            except FileNotFoundError:
                raise MissingFileError(f"{target} does not exist.") from None

    def delete(self, path: str) -> None:
        target = self.root / checked(path)
        with _explained("delete", target):
            target.unlink(missing_ok=True)
            _remove_abandoned(_draft_of(target))
        # rmdir refuses a folder that holds anything, another writer's draft included.
        with suppress(OSError):
            for folder in target.parents[: path.count("/")]:
                with suppress(FileNotFoundError):
                    folder.rmdir()

    def delete_at_once(self, paths: Sequence[str]) -> set[str]:
        return set()  # A folder has no such request.

    def list(self, folder: str) -> Iterator[str]:
        top = self.root / folder_prefix(folder)
        with _explained("list", top):
            for parent, _, names in os.walk(top, onerror=_raise_unless_gone):
                for name in names:
                    if not (name.startswith(".") and name.endswith(_DRAFT_SUFFIX)):
                        yield Path(parent, name).relative_to(self.root).as_posix()

    def stamps(self, folder: str) -> Iterator[tuple[str, str]]:
        for path in self.list(folder):
            # It may have been moved away meanwhile, or be a broken link.
            with _explained("read", self.root / path), suppress(FileNotFoundError):
                status = (self.root / path).stat()
                if abs(time.time() - status.st_mtime) >= _SETTLED_S:
                    yield path, f"{status.st_size} {status.st_mtime_ns}"

    def uri(self, path: str) -> str:
        return str(self.root / checked(path))


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name}{_DRAFT_SUFFIX}")


def _replace(target: Path, content: bytes | pa.Buffer) -> None:
    draft = _draft_of(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with draft.open("ab") as file:
            locks.wait_for_lock(file.fileno(), draft)
            if not _is_still_named(file.fileno(), draft):
                continue
            try:
                file.truncate(0)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                draft.replace(target)
            except OSError:
                draft.unlink(missing_ok=True)
                raise
            return


def _remove_abandoned(draft: Path) -> None:
    """A living writer holds the lock; the system frees that of a killed one."""
    with suppress(FileNotFoundError), draft.open("r+b") as file:
        if locks.try_lock(file.fileno()) and _is_still_named(file.fileno(), draft):
            draft.unlink()


def _is_still_named(descriptor: int, draft: Path) -> bool:
    """The lock's last holder may have renamed or removed the file that we opened."""
    try:
        return os.path.samestat(os.fstat(descriptor), draft.stat())
    except FileNotFoundError:
        return False


def _sync(folder: Path) -> None:
    # The folder is gone only if someone has already deleted the new file.
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


@contextmanager
def _explained(action: str, target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise (NoSpaceError if error.errno in (errno.ENOSPC, errno.EDQUOT) else ServiceError)(
            f"Cannot {action} {target}: {cause}. Check the folder's permissions and free space."
        ) from error
