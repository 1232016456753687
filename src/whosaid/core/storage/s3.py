"""s3:// addresses, with boto3's usual credentials. AWS_ENDPOINT_URL names another server."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError

from whosaid.core.storage.backend import Backend, Entry, bucket_and_key, ranged_file

_PAGE_SIZE = 1000
_ATTEMPTS = 8


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError) as error:
        if isinstance(error, ClientError) and error.response["ResponseMetadata"].get("HTTPStatusCode") == 404:
            raise FileNotFoundError(errno.ENOENT, "no such object or bucket") from error
        raise OSError(errno.EIO, str(error)[:300]) from error


class S3(Backend):
    @cached_property
    def _client(self) -> Any:
        settings = Config(retries={"mode": "standard", "total_max_attempts": _ATTEMPTS}, max_pool_connections=16)
        return boto3.Session().client("s3", config=settings)

    @_as_os_errors()
    def _head(self, address: str) -> dict[str, Any]:
        return self._client.head_object(**_named(address))

    def version(self, address: str) -> str:
        return self._head(address)["ETag"]

    def walk(self, folder: str, versions: bool) -> Iterator[Entry]:
        """A page may be empty and yet have a successor, as where a versioned bucket's first keys were deleted."""
        bucket, prefix = bucket_and_key(folder.rstrip("/") + "/")
        with _as_os_errors():
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=prefix, PaginationConfig={"PageSize": _PAGE_SIZE}):
                yield from (Entry(item["Key"].removeprefix(prefix), item["ETag"]) for item in page.get("Contents", ()))

    def open(self, address: str) -> BinaryIO:
        head = self._head(address)
        return ranged_file(
            head["ContentLength"],
            lambda first, last: self._get(address, Range=f"bytes={first}-{last}", IfMatch=head["ETag"]),
        )

    def read(self, address: str) -> bytes:
        return self._get(address)

    @_as_os_errors()
    def _get(self, address: str, **options: str) -> bytes:
        for _ in range(_ATTEMPTS - 1):
            body = self._client.get_object(**_named(address), **options)["Body"]
            with suppress(HTTPClientError, IncompleteReadError):  # boto3's retries end with the reply's headers
                return body.read()
        return self._client.get_object(**_named(address), **options)["Body"].read()

    @_as_os_errors()
    def write(self, address: str, content: bytes) -> None:
        in_parts = TransferConfig(multipart_threshold=256 << 20, multipart_chunksize=64 << 20, use_threads=False)
        self._client.upload_fileobj(io.BytesIO(content), *bucket_and_key(address), Config=in_parts)

    @_as_os_errors()
    def remove(self, address: str) -> None:
        self._client.delete_object(**_named(address))


def _named(address: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), bucket_and_key(address), strict=True))
