"""COMET's segment scores on disk, so that no segment is scored twice by the same model."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import xxhash

from llmmt.runtime.disk import is_disk_full
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import cache_folder

_TABLE = "CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, score, truncated) WITHOUT ROWID"


class Segment(NamedTuple):
    source: str
    hypothesis: str
    reference: str | None = None

    def texts(self, with_reference: bool) -> tuple[str, ...]:
        pair = self.source, self.hypothesis
        return (*pair, self.reference or "") if with_reference else pair


class SegmentScore(NamedTuple):
    score: float
    truncated: bool


class SegmentCache:
    def __init__(self, identity: str) -> None:
        """`identity` names everything other than the text that a score depends on."""
        self._path = cache_folder("comet") / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.db"

    def read(self, segments: Iterable[Segment]) -> dict[Segment, SegmentScore]:
        query = "SELECT score, truncated FROM scores WHERE key = ?"
        with self._open() as database:
            rows = {one: database.execute(query, [_key(one)]).fetchone() for one in segments}
        return {one: SegmentScore(row[0], bool(row[1])) for one, row in rows.items() if row}

    def write(self, scores: Mapping[Segment, SegmentScore]) -> None:
        rows = [(_key(segment), *score) for segment, score in scores.items()]
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute(_TABLE)
                yield database
        except sqlite3.Error as error:
            remedy = "Free some space" if is_disk_full(error) else "Remove it"
            raise LlmmtError(
                f"The score cache {self._path} cannot be used ({error}). "
                f"{remedy}, or set LLMMT_CACHE to another folder."
            ) from None


def _key(segment: Segment) -> bytes:
    return xxhash.xxh3_128_digest(json.dumps(segment).encode())
