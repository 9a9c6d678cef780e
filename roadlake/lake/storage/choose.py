"""Turn the `storage:` setting into a storage."""

import re
from pathlib import Path
from typing import Any

from roadlake.errors import SettingsError
from roadlake.lake.storage.base import Watchable
from roadlake.lake.storage.local import LocalStorage
from roadlake.settings.storage import S3Access, S3Settings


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


def s3_client(settings: S3Settings, **options: Any) -> Any:
    """Every S3 client is made here. `options` are those of boto's `Config`."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    s3 = S3Access(**settings.model_dump())
    attempts = {} if s3.max_attempts is None else {"total_max_attempts": s3.max_attempts}
    config = Config(
        retries={"mode": "standard"} | attempts,
        connect_timeout=10,
        max_pool_connections=32,  # More than the threads of a commit.
        signature_version=UNSIGNED if s3.use_unsigned_session else None,
        # Many stores refuse boto's own checksums, or answer a range with that of the whole file.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    ).merge(Config(**options))
    keys = s3.aws_access_key_id, s3.aws_secret_access_key, s3.aws_session_token
    try:
        session = boto3.Session(*keys, profile_name=s3.profile, region_name=s3.region)
        return session.client(
            "s3", endpoint_url=s3.endpoint_url, use_ssl=s3.use_ssl, verify=s3.verify, config=config
        )
    except BotoCoreError as error:
        raise SettingsError(f"The AWS settings: {error}") from None
    except ValueError:
        raise SettingsError("The S3 endpoint must look like https://host:9000.") from None
