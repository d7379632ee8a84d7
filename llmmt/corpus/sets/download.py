"""Downloads that are whole and checked, or absent."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from filelock import FileLock

from llmmt.corpus.sets.catalogue import Download
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import cache_folder
from llmmt.runtime.progress import progress, say

_PATIENCE_SECONDS = 60


def address(download: Download) -> str:
    """The official one, or `$LLMMT_DATA_MIRROR/host/path` where that is set."""
    mirror = os.environ.get("LLMMT_DATA_MIRROR")
    return f"{mirror.rstrip('/')}/{download.url.partition('://')[2]}" if mirror else download.url


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def fetch_file(download: Download) -> Path:
    path = cache_folder("downloads") / download.url.partition("://")[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    aside, url = path.with_name(f"{path.name}.partial"), address(download)
    with FileLock(path.with_name(f"{path.name}.lock")):
        if path.exists():
            return path
        try:
            _save(url, aside)
            if download.md5 and (found := md5_of(aside)) != download.md5:
                raise LlmmtError(f"{url} has the MD5 checksum {found}, not {download.md5}.")
            aside.replace(path)
        except (OSError, HTTPException) as error:
            raise LlmmtError(f"{url} could not be downloaded: {error}.") from None
        finally:
            aside.unlink(missing_ok=True)
    return path


def _save(url: str, path: Path) -> None:
    say(f"downloading {url}")
    request = Request(url, headers={"User-Agent": "llmmt"})
    with urlopen(request, timeout=_PATIENCE_SECONDS) as response, path.open("wb") as file:
        size = response.length
        with progress(path.stem, size, "B", unit_scale=True) as bar:
            while chunk := response.read(1 << 20):
                file.write(chunk)
                bar.update(len(chunk))
        if size is not None and file.tell() != size:
            raise LlmmtError(f"{url} broke off after {file.tell():,} of {size:,} bytes.")
