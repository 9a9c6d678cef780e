"""Short-lived links to single files in S3, so that nobody needs the platform's keys."""

from functools import lru_cache
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from roadlake.errors import ServiceError
from roadlake.lake.storage.s3_client import s3_client
from roadlake.settings.storage import S3Settings

LIFETIME_S = 300


def signed_link(s3: S3Settings, uri: str) -> str:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    try:
        file = {"Bucket": bucket, "Key": key}
        return _signer(s3, bucket).generate_presigned_url("get_object", file, LIFETIME_S)
    except (BotoCoreError, ClientError) as error:
        raise ServiceError(
            f"s3://{bucket}: no link could be signed ({type(error).__name__}). "
            "Run `roadlake doctor` where the service runs."
        ) from None


@lru_cache(maxsize=4)
def _signer(s3: S3Settings, bucket: str) -> Any:
    if not s3.region:  # A request follows S3 to the bucket's region, but a link cannot.
        region = s3_client(s3).head_bucket(Bucket=bucket).get("BucketRegion")
        s3 = s3.model_copy(update={"region": region})
    # Left alone, boto signs links with version 2, which newer buckets refuse.
    return s3_client(s3, signature_version="s3v4")
