"""The one place where an S3 client is made."""

from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError

from roadlake.errors import SettingsError
from roadlake.settings.storage import S3Access, S3Settings


def s3_client(settings: S3Settings, **options: Any) -> Any:
    """`options` are those of boto's `Config`."""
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
