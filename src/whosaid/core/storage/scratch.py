"""Copies of a bucket's unchanging files on the task's own disk, for those that are read again and again."""

import os
import shutil
import tempfile
from functools import cached_property

from whosaid.core import messages, storage
from whosaid.core.errors import InputError
from whosaid.core.formats import digest

SCRATCH_VARIABLE = "WHOSAID_SCRATCH"
_SHARE_LEFT_FREE = 0.1


class ScratchCopies:
    """A file is fetched when it is first read. What the disk cannot take is read from the bucket each time."""

    def __init__(self) -> None:
        self._kept: dict[str, str] = {}
        self._keeps_more = True

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="whosaid-", dir=os.environ.get(SCRATCH_VARIABLE))

    def read(self, address: str) -> bytes:
        if address in self._kept:
            return storage.read_bytes(self._kept[address])
        content = storage.read_bytes(address)
        if self._keeps_more:
            try:
                self._keep(address, content)
            except (OSError, InputError) as error:
                self._keeps_more = False
                messages.warning(f"The disk takes no more pictures ({error}), so each epoch fetches the rest again.")
        return content

    def _keep(self, address: str, content: bytes) -> None:
        folder = self._folder.name
        disk = shutil.disk_usage(folder)
        if disk.free - len(content) < _SHARE_LEFT_FREE * disk.total:
            raise OSError(f"{folder} is nearly full")
        path = storage.join(folder, digest(address))
        storage.write_bytes(path, content)
        self._kept[address] = path
