"""Does a file that roadlake deletes really leave its bucket, and does no other?"""

from typing import Any

from botocore.exceptions import ClientError

from roadlake.errors import ServiceError
from roadlake.lake.storage.s3 import S3Storage
from roadlake.lake.storage.s3_errors import code_of

_HAS_NONE = {"NoSuchLifecycleConfiguration", "NotImplemented", "501"}
_SLOW_CLASSES = {"GLACIER", "DEEP_ARCHIVE"}


def check_lifecycle(storage: S3Storage) -> str:
    """Says how long deleted files stay, or raises `ServiceError`.

    Raises `PermissionError` when the bucket's settings may not be read.
    """
    place = f"s3://{storage.bucket}/{storage.prefix}"
    versioning = _setting(storage, "get_bucket_versioning", "s3:GetBucketVersioning")
    found = _setting(storage, "get_bucket_lifecycle_configuration", "s3:GetLifecycleConfiguration")
    rules = [rule for rule in found.get("Rules", []) if rule["Status"] == "Enabled"]
    for rule in rules:
        if _touches(rule, storage.prefix) and (harm := _harm(rule)):
            raise ServiceError(f"The lifecycle rule {rule.get('ID', '')!r} {harm} Change the rule.")
    # A bucket whose versioning is suspended still holds the versions that it had.
    if versioning.get("Status") not in ("Enabled", "Suspended"):
        return "it keeps no old versions"
    days = [
        expiry["NoncurrentDays"]
        for rule in rules
        if _covers(rule, storage.prefix)
        and "NoncurrentDays" in (expiry := rule.get("NoncurrentVersionExpiration", {}))
        and not expiry.get("NewerNoncurrentVersions")
    ]
    if not days:
        raise ServiceError(
            f"{place} keeps old versions for ever, so erased and expired records stay in it.\n"
            "Add a lifecycle rule for all of it, with NoncurrentVersionExpiration after some days "
            "and no NewerNoncurrentVersions."
        )
    return f"old versions, and erased records with them, go after {min(days)} days"


def _setting(storage: S3Storage, call: str, permission: str) -> dict[str, Any]:
    with storage.explained(permission):
        try:
            return getattr(storage.client, call)(Bucket=storage.bucket)
        except ClientError as error:
            if code_of(error) in _HAS_NONE:
                return {}
            if code_of(error) != "AccessDenied":
                raise
    raise PermissionError(
        f"Cannot tell whether erased records stay as old versions. Grant {permission}."
    )


def _conditions(rule: dict[str, Any]) -> dict[str, Any]:
    chosen = rule.get("Filter", {})
    return {"Prefix": rule.get("Prefix", "")} | chosen.get("And", chosen)


def _covers(rule: dict[str, Any], prefix: str) -> bool:
    conditions = _conditions(rule)
    return prefix.startswith(conditions.pop("Prefix")) and not any(conditions.values())


def _touches(rule: dict[str, Any], prefix: str) -> bool:
    conditions = _conditions(rule)
    theirs = conditions["Prefix"]
    if conditions.get("Tag") or conditions.get("Tags") or theirs.startswith(f"{prefix}dagster/"):
        return False  # Our files have no tags, and the logs of runs may expire.
    return prefix.startswith(theirs) or theirs.startswith(prefix)


def _harm(rule: dict[str, Any]) -> str | None:
    if {"Days", "Date"} & set(rule.get("Expiration", {})):
        return "deletes files that the catalog lists; a layer's `ttl` does that safely."
    if _SLOW_CLASSES & {each.get("StorageClass") for each in rule.get("Transitions", [])}:
        return "moves files to a class in which they can be neither queried nor erased."
    return None
