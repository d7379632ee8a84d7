"""An evaluation's folder. Later jobs add to it, so each file is replaced atomically on its own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import xxhash
from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file

_LEDGER, _LOCK = ".llmmt-files.json", ".llmmt-lock"
_Ledger = TypeAdapter(dict[str, list[str]])


class ReportFolder:
    """A file is replaced only if it is as this command left it."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        ledger = path / _LEDGER
        try:
            self._digests = _Ledger.validate_json(ledger.read_bytes()) if ledger.exists() else {}
        except ValidationError:
            raise LlmmtError(f"{ledger} is damaged. Remove it, and pass --overwrite.") from None

    @classmethod
    @contextmanager
    def held(cls, path: Path, overwrite: bool) -> Iterator[Self]:
        if path.exists() and not path.is_dir():
            raise LlmmtError(f"{path} exists and is not a folder. Choose another --out.")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise LlmmtError(
                f"Another job is writing {path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            yield cls(path, overwrite)

    def require_free(self, names: Iterable[str]) -> None:
        for name in names:
            found = self._digest(name)
            if found and not self._overwrite and found not in self._digests.get(name, []):
                raise LlmmtError(
                    f"{self.path / name} exists and is not as `llmmt evaluate` left it. "
                    "Move it, choose another --out, or pass --overwrite."
                )

    def write(self, name: str, text: str) -> None:
        self.require_free([name])
        content = text.encode()
        old, new = self._digest(name), xxhash.xxh3_128_hexdigest(content)
        # Both are recorded first, so that a job killed in between still knows its own file.
        self._digests[name] = [old, new] if old else [new]
        replace_file(self.path / _LEDGER, _Ledger.dump_json(self._digests))
        if old != new:
            replace_file(self.path / name, content)

    def _digest(self, name: str) -> str | None:
        file = self.path / name
        if file.exists() and not file.is_file():
            raise LlmmtError(f"{file} exists and is not a file. Move it, or choose another --out.")
        return xxhash.xxh3_128_hexdigest(file.read_bytes()) if file.exists() else None
