"""Downloading a file into the cache, with retries, resumption and a checksum."""

import errno
import hashlib
import json
import os
import socket
import ssl
import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from filelock import FileLock

from llmmt.corpus.sets.catalogue import Download
from llmmt.runtime.disk import is_disk_full
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import cache_folder, replace_file
from llmmt.runtime.progress import progress, say

_TIMEOUT_SECONDS = 60
_RETRY_WAITS = (1, 2, 4, 8, 16)  # seconds; they start again whenever an attempt gets further
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def address(download: Download) -> str:
    """The official one, or `$LLMMT_DATA_MIRROR/host/path` where that is set."""
    mirror = os.environ.get("LLMMT_DATA_MIRROR")
    return f"{mirror.rstrip('/')}/{download.url.partition('://')[2]}" if mirror else download.url


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def fetch_file(download: Download) -> Path:
    """The file in the cache. What a failed or killed job downloaded is not downloaded again."""
    path = cache_folder("downloads") / download.url.partition("://")[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f"{path.name}.lock")):
        if not path.exists():
            transfer = _Transfer(address(download), path)
            transfer.complete()
            if download.md5 and (found := md5_of(transfer.partial)) != download.md5:
                transfer.discard()
                raise LlmmtError(
                    f"{transfer.url} has the MD5 checksum {found}, not {download.md5}."
                )
            transfer.partial.replace(path)
            transfer.discard()
    return path


class _Transfer:
    """A partial file, and a record of which version of the remote file it is the start of."""

    def __init__(self, url: str, path: Path) -> None:
        self.url, self._name = url, path.name
        self.partial = path.with_name(f"{path.name}.partial")
        self._record = path.with_name(f"{path.name}.partial.json")
        self._was_answered = False

    @property
    def size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def discard(self) -> None:
        self._record.unlink(missing_ok=True)
        self.partial.unlink(missing_ok=True)

    def complete(self) -> None:
        say(f"downloading {self.url}")
        waits, furthest = iter(_RETRY_WAITS), self.size
        while True:
            try:
                return self._attempt()
            except (OSError, HTTPException) as error:
                if is_disk_full(error):
                    raise
                if self.size > furthest:
                    waits, furthest = iter(_RETRY_WAITS), self.size
                wait = next(waits, None) if self._may_pass(error) else None
                if wait is None:
                    kept = f" The {self.size:,} bytes so far are kept." if self.size else ""
                    raise LlmmtError(
                        f"{self.url} could not be downloaded: {error}.{kept}"
                    ) from None
                say(f"{self._name}: {error}; trying again in {wait} s")
                time.sleep(wait)

    def _may_pass(self, error: Exception) -> bool:
        """Whether a retry can help. A machine with no way to the server should not wait."""
        if isinstance(error, HTTPError):
            return error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _BUSY
        if self._was_answered or not isinstance(error, URLError):
            return True
        final = ConnectionRefusedError, TimeoutError, socket.gaierror, ssl.SSLError, str
        no_route = getattr(error.reason, "errno", None) in (errno.ENETUNREACH, errno.EHOSTUNREACH)
        return not (no_route or isinstance(error.reason, final))

    def _attempt(self) -> None:
        with self._open_rest() or self._open_whole() as response:
            total = None if response.length is None else self.size + response.length
            bar = progress(self._name, total, "B", unit_scale=True, initial=self.size)
            with bar, self.partial.open("ab") as file:
                while chunk := response.read1(1 << 20):
                    bar.update(file.write(chunk))
        if total not in (None, self.size):
            raise HTTPException(f"it broke off after {self.size:,} of {total:,} bytes")

    def _open(self, **headers: str) -> HTTPResponse:
        request = Request(self.url, headers={"User-Agent": "llmmt", **headers})
        response = urlopen(request, timeout=_TIMEOUT_SECONDS)
        self._was_answered = True
        return response

    def _open_whole(self) -> HTTPResponse:
        response = self._open()
        self._start_anew(response)
        return response

    def _start_anew(self, response: HTTPResponse) -> None:
        self.discard()
        replace_file(self._record, json.dumps([_version(response), response.length]).encode())

    def _open_rest(self) -> HTTPResponse | None:
        """A response that continues the partial file, if the remote one is still the same."""
        if not self.size or not self._record.exists():
            return None
        version, total = json.loads(self._record.read_bytes())
        try:
            response = self._open(Range=f"bytes={self.size}-")
        except HTTPError as error:
            if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return None
        if response.status != HTTPStatus.PARTIAL_CONTENT:  # the server always sends it all
            self._start_anew(response)
            return response
        expected = f"bytes {self.size}-{total - 1}/{total}" if total else None
        if (_version(response), response.headers["Content-Range"]) == (version, expected):
            return response
        response.close()
        return None


def _version(response: HTTPResponse) -> str | None:
    return response.headers["ETag"] or response.headers["Last-Modified"]
