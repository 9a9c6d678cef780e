"""Turn the `storage:` setting into a storage."""

import re
from pathlib import Path
from typing import Any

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

    return S3Storage(s3_client(s3), address[1], address[2] or "", s3.upload_arguments)


def s3_client(s3: S3Settings) -> Any:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(
        retries={"mode": "standard"},
        connect_timeout=10,
        max_pool_connections=32,
        # Many stores refuse boto's own checksums, or answer a range with that of the whole file.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        session = boto3.Session(profile_name=s3.profile, region_name=s3.region)
        return session.client("s3", endpoint_url=s3.endpoint_url, config=config)
    except BotoCoreError as error:
        raise SettingsError(f"s3: {error}") from None
    except ValueError:
        raise SettingsError("s3.endpoint_url must look like https://host:9000.") from None
