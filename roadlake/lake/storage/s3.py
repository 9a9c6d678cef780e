"""Keep files in an S3 bucket, or in any store that speaks its protocol."""

import base64
import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ResponseStreamingError,
)

from roadlake.base.retry import despite
from roadlake.errors import MissingFileError, NoSpaceError, ServiceError
from roadlake.lake.storage.paths import checked, folder_prefix
from roadlake.lake.storage.s3_errors import FULL, code_of, explanation

# Opening fetches this much from a file's end: all of a small file, or Parquet's footer.
TAIL_BYTES = 1 << 20
# A larger file is sent in parts of this size. S3 takes 10,000 parts, and 5 GB in one request.
PART_BYTES = 64 << 20

_READ_ATTEMPTS = 3
# A small read fetches the whole block around it, since a request costs more than these bytes.
_BLOCK_BYTES = 1 << 20
# Parquet's reader comes back to a block for the next column.
_BLOCKS_KEPT = 32


class _Piece(NamedTuple):
    content: bytes
    start: int
    file_size: int
    etag: str


class S3Storage:
    def __init__(self, client: Any, bucket: str, prefix: str, encryption: dict[str, str]) -> None:
        self.client = client
        self.bucket = bucket
        self.prefix = folder_prefix(prefix.strip("/"))
        self._encryption = encryption
        client.meta.events.register("before-sign.s3.DeleteObjects", _only_md5, "roadlake-md5")

    def write(self, path: str, content: bytes | pa.Buffer) -> None:
        with self.explained("s3:PutObject", path):
            if len(content) > PART_BYTES:
                self._write_in_parts(self._file(path), memoryview(content))
            else:
                self.client.put_object(**self._file(path), **_body(content), **self._encryption)

    def open(self, path: str) -> pa.NativeFile:
        # Without the right to list, S3 reports a missing file as a refusal.
        with self.explained("s3:GetObject and s3:ListBucket", path):
            try:
                tail = self._get(path, Range=f"bytes=-{TAIL_BYTES}")
            except ClientError as error:
                if code_of(error) != "InvalidRange":
                    raise
                # No range fits an empty file, and some servers refuse one longer than the file.
                tail = self._get(path)
        if tail.start + len(tail.content) != tail.file_size:
            raise self._wrong_reply(path)
        if tail.start == 0:
            return pa.BufferReader(tail.content)
        return pa.PythonFile(_RangedFile(self, path, tail), mode="r")

    def delete(self, path: str) -> None:
        # Amazon answers 204 for a file that is gone, and Google 404.
        with suppress(MissingFileError), self.explained("s3:DeleteObject", path):
            self.client.delete_object(**self._file(path))

    def delete_at_once(self, paths: Sequence[str]) -> set[str]:
        by_key = {self._file(path)["Key"]: path for path in paths}
        listed = {"Objects": [{"Key": key} for key in by_key]}
        # Google lacks the request. Whatever the refusal, `delete` will give each file's own.
        with self.explained("s3:DeleteObject"), suppress(ClientError):
            reply = self.client.delete_objects(Bucket=self.bucket, Delete=listed)
            gone = {entry.get("Key") for entry in reply.get("Deleted", ())}
            return {path for key, path in by_key.items() if key in gone}
        return set()

    def list(self, folder: str) -> Iterator[str]:
        return (path for path, _ in self.stamps(folder))

    def stamps(self, folder: str) -> Iterator[tuple[str, str]]:
        with self.explained("s3:ListBucket", folder):
            for page in self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self.prefix + folder_prefix(folder)
            ):
                if page.get("IsTruncated") and not page.get("NextContinuationToken"):
                    raise self._wrong_reply(folder)
                for entry in page.get("Contents", ()):
                    if not entry["Key"].endswith("/"):  # Consoles make these to show folders.
                        stamp = f"{entry.get('Size')} {entry.get('ETag')}"
                        yield entry["Key"].removeprefix(self.prefix), stamp

    def uri(self, path: str) -> str:
        return f"s3://{self.bucket}/{self.prefix}{checked(path)}"

    def read_range(self, path: str, etag: str, start: int, end: int) -> bytes:
        """The tag keeps a reader from mixing the bytes of two versions of a file."""
        with self.explained("s3:GetObject", path):
            piece = self._get(path, Range=f"bytes={start}-{end - 1}")
        if piece.etag != etag:
            raise ServiceError(f"{self.uri(path)} was replaced while it was being read; try again.")
        if (piece.start, len(piece.content)) != (start, end - start):
            raise self._wrong_reply(path)
        return piece.content

    @contextmanager
    def explained(self, permission: str, path: str = "") -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError) as error:
            place = f"s3://{self.bucket}/{self.prefix}{path}"
            code = code_of(error) if isinstance(error, ClientError) else ""
            if code == "NoSuchKey":
                raise MissingFileError(f"{place} does not exist.") from None
            kind = NoSpaceError if code in FULL else ServiceError
            raise kind(f"{place}: {explanation(error, permission)}.") from None

    def _file(self, path: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + checked(path)}

    def _write_in_parts(self, file: dict[str, str], content: memoryview) -> None:
        """boto's transfer manager cannot give each part its MD5."""
        begun = self.client.create_multipart_upload(**file, **self._encryption)
        upload, parts = file | {"UploadId": begun["UploadId"]}, []
        try:
            for number, start in enumerate(range(0, len(content), PART_BYTES), 1):
                body = _body(content[start : start + PART_BYTES])
                reply = self.client.upload_part(**upload, PartNumber=number, **body)
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
            self.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(ClientError, BotoCoreError):
                self.client.abort_multipart_upload(**upload)
            raise

    def _get(self, path: str, **options: str) -> _Piece:
        """boto tries a request again, but not a body that breaks off."""
        broken_off = IncompleteReadError, ResponseStreamingError
        with suppress(*broken_off):
            return despite(broken_off, lambda: self._whole_piece(path, options), _READ_ATTEMPTS)
        raise self._wrong_reply(path)

    def _whole_piece(self, path: str, options: dict[str, str]) -> _Piece:
        reply = self.client.get_object(**self._file(path), **options)
        content = reply["Body"].read()
        if span := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", reply.get("ContentRange", "")):
            start, last, size = map(int, span.groups())
        else:
            # The body may be the file, a range that lost its header, or a proxy's empty answer.
            size = self.client.head_object(**self._file(path)).get("ContentLength", -1)
            start, last = 0, size - 1
        if size < 0 or len(content) != last + 1 - start:
            raise IncompleteReadError(actual_bytes=len(content), expected_bytes=last + 1 - start)
        return _Piece(content, start, size, reply.get("ETag", ""))

    def _wrong_reply(self, path: str) -> ServiceError:
        return ServiceError(
            f"s3://{self.bucket}/{self.prefix}{path}: the reply was cut short, or was not what was "
            "asked for; check the server, and any proxy before it."
        )


def _body(content: bytes | pa.Buffer | memoryview) -> dict[str, Any]:
    """MD5 is the one checksum that every store checks, and a bucket with Object Lock needs one."""
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    return {"Body": bytes(content), "ContentMD5": base64.b64encode(digest).decode()}


def _only_md5(request: Any, **_: object) -> None:
    """Deleting many files needs a checksum, and some stores refuse the one that boto picks."""
    for name in [name for name in request.headers if "checksum" in name.lower()]:
        del request.headers[name]
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = _body(request.body)["ContentMD5"]


class _RangedFile(io.RawIOBase):
    def __init__(self, storage: S3Storage, path: str, tail: _Piece) -> None:
        self._storage, self._path, self._tail = storage, path, tail
        self._position = 0
        #: By their start, oldest first.
        self._blocks: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._tail.file_size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start, tail = self._position, self._tail
        end = tail.file_size if size is None or size < 0 else min(start + size, tail.file_size)
        if end <= start:
            return b""
        content = tail.content[max(start - tail.start, 0) : max(end - tail.start, 0)]
        if start < tail.start:
            content = self._before_tail(start, min(end, tail.start)) + content
        self._position = end
        return content

    def _before_tail(self, start: int, end: int) -> bytes:
        if end - start >= _BLOCK_BYTES // 2:
            return self._fetch(start, end)
        blocks = range(start - start % _BLOCK_BYTES, end, _BLOCK_BYTES)
        return b"".join(self._block(at)[max(start - at, 0) : end - at] for at in blocks)

    def _block(self, start: int) -> bytes:
        if start not in self._blocks:
            if len(self._blocks) == _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            self._blocks[start] = self._fetch(start, min(start + _BLOCK_BYTES, self._tail.start))
        return self._blocks[start]

    def _fetch(self, start: int, end: int) -> bytes:
        return self._storage.read_range(self._path, self._tail.etag, start, end)
