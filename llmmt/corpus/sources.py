"""From what a user calls a corpus to files on disk."""

import re
from collections.abc import Sequence
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.corpus.readers.formats import SHARD_FORMATS
from llmmt.corpus.sets.catalogue import PublicSet, catalogue
from llmmt.corpus.sets.store import download_set, stored_files
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError, suggestion

_HUB_NAME = re.compile(r"hf:([^/]+/[^/]+)/(.+)")
_SET_NAME = re.compile(r"[\w-]+")


def named_set(paths: Sequence[Path]) -> PublicSet | None:
    """The public set that `paths` names, unless there is a file of that name."""
    if len(paths) > 1 or not _SET_NAME.fullmatch(str(paths[0])) or paths[0].is_file():
        return None
    name = str(paths[0])
    if name not in catalogue() and not paths[0].exists():
        raise LlmmtError(f"{name}: no such file or public set. {suggestion(name, catalogue())}")
    return catalogue().get(name)


def is_on_hub(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and str(paths[0]).startswith("hf:")


def locate(paths: Sequence[Path], langs: Langs) -> tuple[tuple[Path, ...], bool]:
    """The files, downloaded if need be, and whether they are a public set's."""
    if entry := named_set(paths):
        download_set(entry, [langs])
        return stored_files(entry, langs), True
    if is_on_hub(paths):
        return _hub_files(str(paths[0])), False
    if len(paths) == 1 and paths[0].is_dir():
        shards = [file for file in paths[0].iterdir() if format_of(file) in SHARD_FORMATS]
        # `datasets` leaves the results of `map` beside the data.
        return _one_split([x for x in shards if not x.name.startswith("cache-")], paths[0]), False
    return tuple(paths), False


def _hub_files(name: str) -> tuple[Path, ...]:
    from huggingface_hub import snapshot_download

    if not (match := _HUB_NAME.fullmatch(name)):
        raise LlmmtError(f"{name}: name the files too, as in hf:OWNER/NAME/en-ja/train-*.")
    repository, pattern = match.groups()
    try:
        folder = snapshot_download(repository, repo_type="dataset", allow_patterns=[pattern])
    except (OSError, ValueError) as error:
        raise LlmmtError(
            f"{name} could not be fetched from the Hugging Face hub "
            f"({str(error).strip().splitlines()[0]}). Check the name, or give a local copy."
        ) from None
    files = [file for file in Path(folder).glob(pattern) if file.is_file()]
    if len(files) > 1 and any(format_of(file) not in SHARD_FORMATS for file in files):
        raise LlmmtError(f"{name} matches {len(files)} files. Name one, or only Parquet shards.")
    return _one_split(files, name)


def _one_split(shards: list[Path], place: Path | str) -> tuple[Path, ...]:
    if not shards:
        raise LlmmtError(
            f"{place} holds no Parquet or Arrow files. Name a file, or the folder of one split."
        )
    splits = {match[0] for x in shards if (match := re.search("train|test|dev|valid", x.name))}
    if len(splits) > 1 or len({file.parent for file in shards}) > 1:
        raise LlmmtError(f"{place} holds more than one split. Name the files or folder of one.")
    return tuple(sorted(shards))
