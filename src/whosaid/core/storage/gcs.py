"""gs:// addresses, with Google's default credentials. STORAGE_EMULATOR_HOST names another server."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from whosaid.core.storage.backend import Backend, Entry, bucket_and_key, ranged_file


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.NotFound as error:
        raise FileNotFoundError(errno.ENOENT, "no such object or bucket") from error
    except (exceptions.GoogleAPIError, GoogleAuthError, DataCorruption, ValueError) as error:
        raise OSError(errno.EIO, str(error)[:300]) from error


class GoogleStorage(Backend):
    @cached_property
    def _client(self) -> Client:
        # The client would otherwise look for credentials and a project even for an emulator.
        return Client.create_anonymous_client() if os.environ.get("STORAGE_EMULATOR_HOST") else Client(project=None)

    def _blob(self, address: str) -> Any:
        bucket, key = bucket_and_key(address)
        return self._client.bucket(bucket).blob(key)

    @_as_os_errors()
    def _described(self, address: str) -> Any:
        blob = self._blob(address)
        blob.reload(retry=DEFAULT_RETRY)
        return blob

    def version(self, address: str) -> str:
        return _version(self._described(address))

    def walk(self, folder: str, versions: bool) -> Iterator[Entry]:
        bucket, prefix = bucket_and_key(folder.rstrip("/") + "/")
        with _as_os_errors():
            for blob in self._client.list_blobs(bucket, prefix=prefix):
                yield Entry(blob.name.removeprefix(prefix), _version(blob))

    def open(self, address: str) -> BinaryIO:
        blob = self._described(address)  # it now names one generation, so ranges cannot mix two

        @_as_os_errors()
        def fetch(first: int, last: int) -> bytes:
            return blob.download_as_bytes(start=first, end=last, checksum=None, retry=DEFAULT_RETRY)

        return ranged_file(blob.size, fetch)

    @_as_os_errors()
    def read(self, address: str) -> bytes:
        return self._blob(address).download_as_bytes(retry=DEFAULT_RETRY)

    @_as_os_errors()
    def write(self, address: str, content: bytes) -> None:
        """It replaces a whole object with the same bytes, so it is as safe to repeat as a read."""
        self._blob(address).upload_from_string(content, "application/octet-stream", retry=DEFAULT_RETRY)

    @_as_os_errors()
    def remove(self, address: str) -> None:
        self._blob(address).delete(retry=DEFAULT_RETRY)


def _version(blob: Any) -> str:
    return f"{blob.generation}-{blob.crc32c}"
