"""Hugging Face data sets: `hf:NAME[:CONFIG]:SPLIT`, files on the hub, and folders of shards."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from llmmt.corpus.readers.formats import SHARD_FORMATS
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.hub import download

PREFIX = "hf:"
_HUB_FILES = re.compile(r"([^/:]+/[^/:]+)/([^:]+)")


def data_set_name(paths: Sequence[Path]) -> str | None:
    """What follows `hf:`, if `paths` is such a name."""
    is_data_set = len(paths) == 1 and str(paths[0]).startswith(PREFIX)
    return str(paths[0]).removeprefix(PREFIX) if is_data_set else None


def local_folder(name: str, start: Path = Path()) -> Path | None:
    """The folder that a data set's name means, if it is not one on the hub."""
    folder = start / Path(name.partition(":")[0]).expanduser()
    return folder if folder.is_dir() else None


def data_set_files(name: str) -> tuple[Path, ...]:
    """The files of one split, downloaded if need be."""
    folder = local_folder(name)
    if not folder and (match := _HUB_FILES.fullmatch(name)):
        return _hub_files(*match.groups())
    place, *rest = name.split(":")
    if len(rest) > 2 or "[" in name or not all([place, *rest]):
        raise LlmmtError(
            f"{PREFIX}{name}: write {PREFIX}NAME, {PREFIX}NAME:SPLIT or {PREFIX}NAME:CONFIG:SPLIT. "
            "For part of a split, use `llmmt data gather` with a sample."
        )
    config, split = [None, None, *rest][-2:]
    splits = _local_splits(folder, config) if folder else _hub_splits(place, config)
    if split is None and len(splits) > 1:
        raise LlmmtError(
            f"{PREFIX}{name} has the splits {', '.join(splits)}. Name one, as in "
            f"{PREFIX}{name}:{next(iter(splits))}."
        )
    if split is not None and split not in splits:
        raise LlmmtError(f"{PREFIX}{place} has no split {split!r}. {suggestion(split, splits)}")
    return splits[split or next(iter(splits))]


def _local_splits(folder: Path, config: str | None) -> dict[str, tuple[Path, ...]]:
    """`save_to_disk` leaves Arrow files that are read in place. `datasets` converts any others."""
    if (folder / "state.json").exists():
        return {"train": folder_files(folder)}
    if (folder / "dataset_dict.json").exists():
        states = sorted(folder.glob("*/state.json"))
        return {state.parent.name: folder_files(state.parent) for state in states}
    return _load(str(folder.resolve()), config, None)


@cache  # a command opens its corpus several times, and must get one revision
def _hub_splits(name: str, config: str | None) -> dict[str, tuple[Path, ...]]:
    repository, _, revision = name.partition("@")
    return _load(repository, config, revision or None)


def _load(path: str, config: str | None, revision: str | None) -> dict[str, tuple[Path, ...]]:
    from datasets import load_dataset

    try:
        splits = load_dataset(path, config, revision=revision)
    except Exception as error:  # its errors, and its HTTP client's, share no base class
        reason = " ".join(str(error.__cause__ or error).partition("Example of usage")[0].split())
        raise LlmmtError(
            f"{PREFIX}{path} could not be loaded ({reason[:500].rstrip('.')}). Check the name "
            f"and the config, as in {PREFIX}NAME:CONFIG:SPLIT, or give a local copy."
        ) from None
    return {
        str(name): tuple(Path(file["filename"]) for file in split.cache_files)
        for name, split in splits.items()
    }


def _hub_files(repository: str, pattern: str) -> tuple[Path, ...]:
    name = f"{PREFIX}{repository}/{pattern}"
    folder = download(repository, [pattern], repo_type="dataset")
    files = [file for file in folder.glob(pattern) if file.is_file()]
    if len(files) > 1 and any(format_of(file) not in SHARD_FORMATS for file in files):
        raise LlmmtError(f"{name} matches {len(files)} files. Name one, or only Parquet shards.")
    return _one_split(files, name)


def folder_files(folder: Path) -> tuple[Path, ...]:
    """The shards of one split, without the results of `map` that `datasets` leaves beside them."""
    shards = [file for file in folder.iterdir() if format_of(file) in SHARD_FORMATS]
    return _one_split([file for file in shards if not file.name.startswith("cache-")], folder)


def _one_split(shards: list[Path], place: Path | str) -> tuple[Path, ...]:
    if not shards:
        raise LlmmtError(
            f"{place} holds no Parquet or Arrow files. Name a file, the folder of one split, or "
            f"{PREFIX}FOLDER:SPLIT."
        )
    splits = {match[0] for x in shards if (match := re.search("train|test|dev|valid", x.name))}
    if len(splits) > 1 or len({file.parent for file in shards}) > 1:
        raise LlmmtError(f"{place} holds more than one split. Name the files or folder of one.")
    return tuple(sorted(shards))
