"""Turn the `storage:` setting into a storage."""

import re
from pathlib import Path

from roadlake.errors import SettingsError
from roadlake.lake.storage.base import Watchable
from roadlake.lake.storage.local import LocalStorage
from roadlake.settings.storage import S3Settings


def open_storage(location: str, project_dir: Path, s3: S3Settings) -> Watchable:
    """`location` is a folder, relative to the project's, or `s3://bucket/prefix`."""
    if "://" not in location:
        return LocalStorage(project_dir / Path(location).expanduser())
    address = re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", location)
    if not address:
        # The location is not quoted: a mistaken one may hold a password.
        raise SettingsError("A storage address must be a folder or look like s3://bucket/prefix.")

    from roadlake.lake.storage.s3 import S3Storage  # Local projects never pay for importing boto.
    from roadlake.lake.storage.s3_client import s3_client

    return S3Storage(s3_client(s3), address[1], address[2] or "", s3.upload_arguments)
