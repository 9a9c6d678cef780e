"""Say what an S3 server's refusal means, and how to mend it.

S3's own text can quote access keys, so neither it nor its exception is passed on.
"""

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

#: How MinIO and Ceph say so.
FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "507")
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
    **dict.fromkeys(FULL, "the store is full; add space, or raise its quota"),
}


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
