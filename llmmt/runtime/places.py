"""Folders that llmmt finds by itself."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def cache_folder(name: str) -> Path:
    """A folder for results that can be computed again, under LLMMT_CACHE if that is set."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("LLMMT_CACHE") or user_cache / "llmmt") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def shipped_folder(name: str) -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name
