"""Keep files in an S3 bucket, or in any store that speaks its protocol."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from roadlake.errors import MissingFileError, ServiceError
from roadlake.storage.paths import checked, folder_prefix

# Opening fetches this much from a file's end: all of a small file, or Parquet's footer.
TAIL_BYTES = 1 << 20

_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_CREDENTIALS_REMEDY = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `profile` under `s3:`"


class S3Storage:
    def __init__(self, client: Any, bucket: str, prefix: str) -> None:
        self._client = client
        self._bucket = bucket
        self._prefix = folder_prefix(prefix.strip("/"))

    def write(self, path: str, content: bytes | pa.Buffer) -> None:
        with self._explained("s3:PutObject", path):
            self._client.put_object(Bucket=self._bucket, Key=self._key(path), Body=bytes(content))

    def open(self, path: str) -> pa.NativeFile:
        # Without the right to list, S3 reports a missing file as a refusal.
        with self._explained("s3:GetObject and s3:ListBucket", path):
            try:
                reply = self._get(path, Range=f"bytes=-{TAIL_BYTES}")
            except ClientError as error:
                if _code_of(error) != "InvalidRange":
                    raise
                return pa.BufferReader(b"")  # No range fits an empty file.
            tail = reply["Body"].read()
        size = int(reply["ContentRange"].split("/")[1]) if reply.get("ContentRange") else len(tail)
        if size == len(tail):
            return pa.BufferReader(tail)
        return pa.PythonFile(_RangedFile(self, path, reply["ETag"], size, tail), mode="r")

    def delete(self, path: str) -> None:
        with self._explained("s3:DeleteObject", path):
            self._client.delete_object(Bucket=self._bucket, Key=self._key(path))

    def list(self, folder: str) -> Iterator[str]:
        with self._explained("s3:ListBucket", folder):
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + folder_prefix(folder)
            ):
                for entry in page.get("Contents", ()):
                    if not entry["Key"].endswith("/"):  # Consoles make these to show folders.
                        yield entry["Key"].removeprefix(self._prefix)

    def uri(self, path: str) -> str:
        return f"s3://{self._bucket}/{self._key(path)}"

    def read_range(self, path: str, etag: str, start: int, end: int) -> bytes:
        """The tag keeps a reader from mixing the bytes of two versions of a file."""
        with self._explained("s3:GetObject", path):
            return self._get(path, Range=f"bytes={start}-{end - 1}", IfMatch=etag)["Body"].read()

    def _key(self, path: str) -> str:
        return self._prefix + checked(path)

    def _get(self, path: str, **conditions: str) -> dict[str, Any]:
        return self._client.get_object(Bucket=self._bucket, Key=self._key(path), **conditions)

    @contextmanager
    def _explained(self, permission: str, path: str) -> Iterator[None]:
        """S3's own text can quote access keys, so neither it nor its exception is passed on."""
        place = f"s3://{self._bucket}/{self._prefix}"
        try:
            yield
        except ClientError as error:
            if _code_of(error) == "NoSuchKey":
                raise MissingFileError(f"{self.uri(path)} does not exist.") from None
            raise ServiceError(f"{place}: {_refusal(_code_of(error), permission)}.") from None
        except NoCredentialsError:
            raise ServiceError(f"{place}: no credentials found; {_CREDENTIALS_REMEDY}.") from None
        except BotoCoreError as error:
            raise ServiceError(
                f"{place}: the request failed ({type(error).__name__}); "
                "check the network, the credentials and the settings under `s3:`."
            ) from None


def _code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _refusal(code: str, permission: str) -> str:
    if code in ("AccessDenied", "403"):
        return f"access denied; grant {permission} to the credentials in use"
    if code in _BAD_CREDENTIALS:
        return f"the credentials were refused ({code}); {_CREDENTIALS_REMEDY}"
    if code == "NoSuchBucket":
        return "there is no such bucket; create it, or correct its name or `endpoint_url`"
    if code == "PreconditionFailed":
        return "a file was replaced while it was being read; try again"
    return f"the server answered {code} to a request that needs {permission}; try again later"


class _RangedFile(io.RawIOBase):
    def __init__(self, storage: S3Storage, path: str, etag: str, size: int, tail: bytes) -> None:
        self._storage, self._path, self._etag = storage, path, etag
        self._size, self._tail = size, tail
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        tail_start = self._size - len(self._tail)
        content = self._tail[max(start - tail_start, 0) : max(end - tail_start, 0)]
        if start < tail_start:
            fetched = self._storage.read_range(self._path, self._etag, start, min(end, tail_start))
            content = fetched + content
        self._position = end
        return content
