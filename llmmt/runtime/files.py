"""Files and folders: checking and writing them, and finding llmmt's own."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from llmmt.runtime.errors import LlmmtError

_PACKAGE = Path(__file__).parent.parent


def require_file(path: Path) -> Path:
    if path.is_file():
        return path
    if path.is_dir():
        raise LlmmtError(f"{path} is a folder. Name a file.")
    if path.exists():
        raise LlmmtError(f"{path} is a pipe, but it must be read twice. Save it to a file first.")
    raise LlmmtError(f"{path}: no such file. Check the path.")


def replace_file(path: Path, content: bytes) -> None:
    """Write atomically: `path` stays whole, even with a second writer or after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}.new")
    try:
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def append_after(path: Path, size: int, block: bytes) -> int:
    """Put `block` on disk after the first `size` bytes, dropping any others. Gives the new size."""
    with path.open("ab") as file:
        file.truncate(size)
        size += file.write(block)
        file.flush()
        os.fsync(file.fileno())
    return size


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def read_json(path: Path) -> Any:
    """The file's contents, or an empty mapping if there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise LlmmtError(f"{path} is not valid JSON ({error}). Copy it again.") from None


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def cache_folder(name: str) -> Path:
    """A folder for results that can be computed again, under LLMMT_CACHE if that is set."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("LLMMT_CACHE") or user_cache / "llmmt") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def shipped_folder(name: str) -> Path:
    """Find llmmt's configs or suites: inside the package in a wheel, beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name
