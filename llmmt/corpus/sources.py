"""Resolving a corpus's name to files on disk."""

import re
from collections.abc import Sequence
from pathlib import Path

from llmmt.corpus.hugging_face import data_set_files, data_set_name, folder_files
from llmmt.corpus.languages import Langs
from llmmt.corpus.sets.catalogue import PublicSet, catalogue
from llmmt.corpus.sets.store import download_set, stored_files
from llmmt.runtime.errors import LlmmtError, suggestion

_SET_NAME = re.compile(r"[\w-]+")


def named_set(paths: Sequence[Path]) -> PublicSet | None:
    """The public set that `paths` names, unless there is a file of that name."""
    if len(paths) > 1 or not _SET_NAME.fullmatch(str(paths[0])) or paths[0].is_file():
        return None
    name = str(paths[0])
    if name not in catalogue() and not paths[0].exists():
        raise LlmmtError(f"{name}: no such file or public set. {suggestion(name, catalogue())}")
    return catalogue().get(name)


def locate(paths: Sequence[Path], langs: Langs) -> tuple[tuple[Path, ...], bool]:
    """The files, downloaded if need be, and whether they are a public set's."""
    if entry := named_set(paths):
        download_set(entry, [langs])
        return stored_files(entry, langs), True
    if name := data_set_name(paths):
        return data_set_files(name), False
    if len(paths) == 1 and paths[0].is_dir():
        return folder_files(paths[0]), False
    return tuple(paths), False
