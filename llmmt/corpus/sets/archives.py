"""Finding a set's files in archives and folders. An archive's own paths are never written to."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from llmmt.corpus.streams import check_expansion, format_of, open_bytes, uncompressed
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.progress import progress


class DamagedArchive(LlmmtError):
    """A file is cut short or corrupt, or is no archive at all."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.path = path


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".tgz" or format_of(path) in ("tar", "zip")


def find_members(sources: Sequence[Path], members: Sequence[str], work: Path) -> dict[str, Path]:
    """The file for each of `members` that is there. Those in archives are unpacked into `work`."""
    found: dict[str, Path] = {}
    for source in sources:
        for member, file in _search(source, members, work):
            if member in found:
                raise LlmmtError(f"{source} holds more than one {member}. Name the right folder.")
            found[member] = file
    return found


def _is_member(name: Path, member: str) -> bool:
    """Whether one path ends with the other. KFTT's tok/ and orig/ hold the same file names."""
    ours, theirs = Path(member).parts, uncompressed(name).parts
    shared = min(len(ours), len(theirs))
    return shared > 0 and ours[-shared:] == theirs[-shared:]


def _search(source: Path, members: Sequence[str], work: Path) -> Iterator[tuple[str, Path]]:
    if source.is_dir():
        files = {file.relative_to(source): file for file in source.rglob("*") if file.is_file()}
    elif is_archive(require_file(source)):
        yield from _unpack(source, members, work)
        return
    else:
        files = {Path(source.name): source}
    yield from ((x, file) for name, file in files.items() for x in members if _is_member(name, x))


def _unpack(archive: Path, members: Sequence[str], work: Path) -> Iterator[tuple[str, Path]]:
    entries = _zip_entries if format_of(archive) == "zip" else _tar_entries
    try:
        for name, size, stream in entries(archive):
            for member in (x for x in members if _is_member(name, x)):
                compression = "" if uncompressed(name) == name else name.suffix
                file = work / (member + compression)
                file.parent.mkdir(parents=True, exist_ok=True)
                _copy(stream, file, size)
                yield member, file
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedArchive(archive, f"{archive} is not a whole archive ({error}).") from None
    except LlmmtError as error:  # from its compression
        raise DamagedArchive(archive, str(error)) from None


def _copy(stream: IO[bytes], path: Path, size: int) -> None:
    bar = progress(f"unpacking {path.name}", size, "B", unit_scale=True)
    with bar, path.open("wb") as file:
        while chunk := stream.read(1 << 20):
            bar.update(file.write(chunk))


def _tar_entries(archive: Path) -> Iterator[tuple[Path, int, IO[bytes]]]:
    unpacked = 0
    with open_bytes(archive) as raw, tarfile.open(fileobj=raw, mode="r|") as tar:
        for entry in tar:
            unpacked += entry.size
            check_expansion(archive, unpacked)
            if entry.isfile() and (stream := tar.extractfile(entry)):  # so never a link
                yield Path(entry.name), entry.size, stream
        while raw.read(1 << 20):  # the compression's own checksum comes last
            pass


def _zip_entries(archive: Path) -> Iterator[tuple[Path, int, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
        check_expansion(archive, sum(entry.file_size for entry in entries))
        for entry in entries:
            with zipped.open(entry) as stream:
                yield Path(entry.filename), entry.file_size, stream
