"""The one place where an S3 client is made, and what a server's refusal of it means.

S3's own text can quote access keys, so neither it nor its exception is passed on.
"""

from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from roadlake.errors import SettingsError
from roadlake.settings.storage import S3Access, S3Settings

_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_CREDENTIALS_REMEDY = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `profile` under `s3:`"

_BY_CODE = {
    "NoSuchBucket": "there is no such bucket; create it, or correct its name or `endpoint_url`",
    "InvalidObjectState": (
        "the file is in an archive class such as Glacier; restore it, and keep the bucket's "
        "lifecycle rules to classes that can be read at once"
    ),
    "RequestTimeTooSkewed": "this machine's clock is too far from the server's; set it right",
    "BadDigest": "the file was damaged on its way, and not stored; try again",
}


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


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def explanation(error: ClientError | BotoCoreError, permission: str) -> str:
    """`permission` is what the request needs."""
    if isinstance(error, NoCredentialsError):
        return f"no credentials found; {_CREDENTIALS_REMEDY}"
    if isinstance(error, BotoCoreError):
        return (
            f"the request failed ({type(error).__name__}); "
            "check the network, the credentials and the settings under `s3:`"
        )
    code = code_of(error)
    if code in ("AccessDenied", "403", "KMS.AccessDeniedException"):
        return _denial(error, permission)
    if code.startswith("KMS.") and "Throttling" not in code:
        return f"the KMS key cannot be used ({code}); enable it, or correct `kms_key` under `s3:`"
    if code in _BAD_CREDENTIALS:
        return f"the credentials were refused ({code}); {_CREDENTIALS_REMEDY}"
    other = f"the server answered {code} to a request that needs {permission}; try again later"
    return _BY_CODE.get(code, other)


def _denial(error: ClientError, permission: str) -> str:
    message = error.response.get("Error", {}).get("Message") or ""
    if "perform: kms:" in message or code_of(error).startswith("KMS."):
        return (
            "access to the KMS key was denied; grant kms:GenerateDataKey and kms:Decrypt on it "
            "to the credentials in use"
        )
    # Across accounts, S3 does not say which policy refused.
    remedy = f"access denied; grant {permission} to the credentials in use"
    if "PutObject" in permission:
        remedy += ". If the bucket's policy demands encryption, set `encryption` under `s3:`"
    if "PutObject" in permission or "GetObject" in permission:
        remedy += ". A KMS key also needs kms:GenerateDataKey and kms:Decrypt"
    return remedy
