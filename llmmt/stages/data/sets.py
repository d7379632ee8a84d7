"""List and fetch the public data sets."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field
from tabulate import tabulate

from llmmt.corpus.languages import LangsField
from llmmt.corpus.sets.catalogue import PublicSet, SetUnavailable, catalogue, public_set
from llmmt.corpus.sets.download import address
from llmmt.corpus.sets.store import copy_set, download_set, is_stored, stored_files
from llmmt.corpus.spec import ReadingSettings, changed_options
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Role, Settings, as_list, stage


class SetStatus(BaseModel):
    name: str
    title: str
    langs: list[str]
    lines: int | None
    state: str
    licence: str
    addresses: list[str]
    files: list[Path]


def _statuses(entry: PublicSet) -> list[SetStatus]:
    statuses = []
    for text in entry.texts:
        stored = is_stored(entry, text.langs)
        status = SetStatus(
            name=entry.name,
            title=entry.title,
            langs=list(map(str, entry.directions if entry.both_ways else [text.langs])),
            lines=text.lines,
            state="at hand" if stored else "apply" if entry.apply_at else "download",
            licence=entry.licence,
            addresses=[entry.apply_at] if entry.apply_at else list(map(address, entry.downloads)),
            files=list(stored_files(entry, text.langs)) if stored else [],
        )
        statuses.append(status)
    return statuses


def set_table(statuses: Sequence[SetStatus]) -> str:
    rows = [(x.name, " ".join(x.langs), x.lines, x.state, x.licence) for x in statuses]
    return tabulate(rows, ["set", "directions", "lines", "state", "licence"], intfmt=",")


@stage(Settings)
def list_sets(job: Settings) -> list[SetStatus]:
    """List the public data sets. A set's name works wherever a corpus does."""
    return [status for entry in catalogue().values() for status in _statuses(entry)]


with warnings.catch_warnings():
    # Pydantic's deprecated `copy` method, which nothing here calls, gives way to the setting.
    warnings.filterwarnings("ignore", 'Field name "copy"')

    class FetchJob(ReadingSettings):
        names: Annotated[list[str], Field(min_length=1), BeforeValidator(as_list), Role.POSITIONAL]
        """Sets from `llmmt data list`."""
        copy: Annotated[list[Path] | None, BeforeValidator(as_list)] = None  # type: ignore[assignment]
        """Your own copy, in place of a download: its archive, its unpacked folder, or its files."""
        langs: LangsField | None = None
        """The one direction that your copy holds, as in en-ja."""


@stage(FetchJob)
def fetch(job: FetchJob) -> list[SetStatus]:
    """Download public data sets into the cache, or take them from your own copy."""
    entries = list(map(public_set, job.names))
    if job.copy and len(entries) > 1 and not all(map(Path.is_dir, job.copy)):
        raise LlmmtError("Name one set at a time with --copy, unless the copy is a folder.")
    failures = []
    for entry in entries:
        try:
            _fetch_one(entry, job)
        except SetUnavailable as error:  # one dead address should not hold up the other sets
            failures.append(str(error))
    if failures:
        raise SetUnavailable("\n".join(failures))
    return [status for entry in entries for status in _statuses(entry)]


def _fetch_one(entry: PublicSet, job: FetchJob) -> None:
    if job.copy:
        copy_set(entry, job.copy, job.langs, **changed_options(job))
    else:
        download_set(entry, [job.langs] if job.langs else entry.directions)
