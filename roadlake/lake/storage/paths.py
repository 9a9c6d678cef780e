"""The paths that every kind of storage accepts."""

from roadlake.errors import InputError


def checked(path: str) -> str:
    """Refuse a path that could leave the storage's root, or mean two things on two storages."""
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise InputError(f"{path!r} is not a path inside the storage; write it like gps/a.parquet.")
    return path


def folder_prefix(folder: str) -> str:
    """What the paths below a folder start with. The empty folder is the root."""
    return checked(folder.removesuffix("/")) + "/" if folder else ""
