"""Public sets in the cache: each direction is two aligned files, whatever its official format."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus
from llmmt.corpus.sets.archives import DamagedArchive, find_members, is_archive
from llmmt.corpus.sets.catalogue import PublicSet, SetUnavailable, Text, catalogue
from llmmt.corpus.sets.download import fetch_file, md5_of
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import cache_folder, require_file
from llmmt.runtime.progress import progress, say


def stored_files(entry: PublicSet, langs: Langs) -> tuple[Path, ...]:
    """Where the source and the target lie, once they have been fetched."""
    folder = cache_folder("sets") / entry.name / str(entry.text(langs).langs)
    return tuple(folder / f"{entry.name}.{code}" for code in entry.serving(langs))


def is_stored(entry: PublicSet, langs: Langs) -> bool:
    return all(file.exists() for file in stored_files(entry, langs))


def how_to_copy(entry: PublicSet) -> str:
    copy = "PATH" if entry.texts[0].parts else "SOURCE_FILE TARGET_FILE"
    return f"`llmmt data fetch {entry.name} --copy {copy}`"


def download_set(entry: PublicSet, directions: Sequence[Langs]) -> None:
    """Make sure that these directions are stored."""
    if all(is_stored(entry, langs) for langs in directions):
        return
    if entry.apply_at:
        raise SetUnavailable(
            f"{entry.name} ({entry.title}) cannot be downloaded automatically. Get it from "
            f"{entry.apply_at} and then run {how_to_copy(entry)}."
        )
    with _workspace(entry) as work:
        # Another job may have stored them while this one waited for the lock.
        wanted = [entry.text(langs) for langs in directions if not is_stored(entry, langs)]
        try:
            files = list(map(fetch_file, entry.downloads)) if wanted else []
        except LlmmtError as error:
            raise _unavailable(entry, error, "Try again, or get it another way") from None
        try:
            _store_official(entry, list(dict.fromkeys(wanted)), files, work)
        except DamagedArchive as error:
            error.path.unlink()
            raise _unavailable(entry, error, "Try again, or get it another way") from None
        except LlmmtError as error:
            _remove([file for file in files if not is_archive(file)])  # perhaps an error page
            kept = " and ".join(map(str, filter(is_archive, files)))
            mend = f"{kept} is kept: delete it to download it again, or unpack it, mend it"
            raise _unavailable(entry, error, mend if kept else "Get it another way") from None
    sharing = (other for other in catalogue().values() if other.downloads == entry.downloads)
    if all(is_stored(other, text.langs) for other in sharing for text in other.texts):
        _remove(files)


def _unavailable(entry: PublicSet, error: LlmmtError, remedy: str) -> SetUnavailable:
    return SetUnavailable(
        f"{entry.name} is not available: {error} {remedy} and run {how_to_copy(entry)}."
    )


def copy_set(entry: PublicSet, copies: Sequence[Path], langs: Langs | None, **reading: Any) -> None:
    """Store the user's copy: official archives, folders or files, or else any corpus."""
    loose = [x for x in copies if not x.is_dir() and not is_archive(require_file(x))]
    checksums = [download.md5 for download in entry.downloads]
    for archive in filter(is_archive, copies):
        if checksums and all(checksums) and md5_of(archive) not in checksums:
            raise LlmmtError(
                f"{archive} does not have the checksum of {entry.name}'s official archive. Copy "
                "it again or, if you repacked it, unpack it and name the folder."
            )
    texts = [entry.text(langs)] if langs else entry.texts
    members = [member for text in texts for member in text.members]
    with _workspace(entry) as work:
        is_official = bool(members) and len(find_members(loose, members, work)) == len(members)
        if is_official or (members and not loose):
            _store_official(entry, texts, copies, work)
            return
        if len(texts) > 1 or len(copies) > 2 or loose != list(copies):
            raise LlmmtError(
                f"Give --copy one direction of {entry.name}, as one file with both sides or two "
                "aligned files, and name its --langs."
            )
        corpus = Corpus(tuple(copies), langs or texts[0].langs, **reading)
        _store(entry, corpus.langs, [corpus], work)


def _remove(files: Sequence[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)


@contextmanager
def _workspace(entry: PublicSet) -> Iterator[Path]:
    work = cache_folder("sets") / entry.name / "partial"
    work.parent.mkdir(exist_ok=True)
    with FileLock(work.with_name("lock")):
        shutil.rmtree(work, ignore_errors=True)
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _store_official(
    entry: PublicSet, texts: Sequence[Text], sources: Sequence[Path], work: Path
) -> None:
    members = [member for text in texts for member in text.members]
    found = find_members(sources, members, work / "unpacked")
    if missing := [member for member in members if member not in found]:
        raise LlmmtError(f"There is no {missing[0]} in {', '.join(map(str, sources))}.")
    for text in texts:
        files = (tuple(found[member] for member in part) for part in text.parts)
        parts = [
            Corpus(x, text.langs, text.columns, "utf-8", text.delimiter, "text") for x in files
        ]
        _store(entry, text.langs, parts, work)


def _store(entry: PublicSet, langs: Langs, parts: Sequence[Corpus], work: Path) -> None:
    for part in parts:
        part.check_direction()
    files, draft = stored_files(entry, langs), work / "draft"
    draft.mkdir(parents=True)
    lines = blank = 0
    expected = entry.text(langs).lines
    with (
        (draft / files[0].name).open("w", encoding="utf-8", newline="\n") as source_file,
        (draft / files[1].name).open("w", encoding="utf-8", newline="\n") as target_file,
        progress(f"storing {entry.name}", expected, "lines") as bar,
    ):
        for sources, targets in chain.from_iterable(part.blocks() for part in parts):
            source_file.write("\n".join(sources) + "\n")
            target_file.write("\n".join(targets) + "\n")
            lines, blank = lines + len(sources), blank + sources.count("")
            bar.update(len(sources))
    if expected not in (None, lines, lines - blank):  # a published count may omit blank lines
        raise LlmmtError(
            f"{parts[0]} has {lines:,} lines, but {entry.title} {langs} has {expected:,}, so it "
            "is another set or version. Such files can be named directly, as any corpus."
        )
    shutil.rmtree(files[0].parent, ignore_errors=True)
    draft.rename(files[0].parent)
    say(f"{entry.name} {langs}: {lines:,} lines. Licence: {entry.licence}")
