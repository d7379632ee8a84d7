"""Checking, by its manifest, that a file of translations belongs to a test set."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from llmmt.corpus.languages import Langs, bare_code
from llmmt.corpus.lines import one_line
from llmmt.metrics.segments import read_segments
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint, fingerprint_of_bytes
from llmmt.runtime.manifest import Manifest, manifest_beside
from llmmt.runtime.progress import say


class SourceText(NamedTuple):
    name: str
    """What messages call it."""
    fingerprint: str
    """From `text_fingerprint`."""


def text_fingerprint(lines: Iterable[str]) -> str:
    """The same for any encoding, line ending or compression: that of the text in a clean file."""
    return fingerprint_of_bytes(_clean(lines))


def _clean(lines: Iterable[str]) -> Iterator[bytes]:
    """Each line as it is translated. Blank lines after the end are left out."""
    blanks = ""
    for line in map(one_line, lines):
        if line:
            yield f"{blanks}{line}\n".encode()
        blanks = "" if line else f"{blanks}\n"


def check_provenance(file: Path, langs: Langs, source: SourceText | None) -> SourceText | None:
    """Refuse translations of another text or in another direction than the test set's.

    Returns `source` or, if that is None, the file's own, to check the next file against.
    """
    manifest = Manifest.describing(file)
    if not manifest or manifest.stage != "translate":
        return source
    if manifest.settings.get("n_best"):
        raise LlmmtError(f"{file} holds n-best lists. To score it, translate without --n-best.")
    remedy = f"Name the right file or, to score it anyway, remove {manifest_beside(file)}."
    made_for = Langs.stored(manifest.settings["langs"])
    if list(map(bare_code, made_for)) != list(map(bare_code, langs)):
        raise LlmmtError(f"{file} was translated as {made_for}, not {langs}. {remedy}")
    own = _source_fingerprint(manifest)
    if source is None:
        return SourceText(f"the source of {file}", own) if own else None
    if own is None and manifest.inputs["source"] != source.fingerprint:
        say(f"{file} may not be a translation of {source.name}: its own source is gone or changed")
    elif own not in (None, source.fingerprint):
        raise LlmmtError(
            f"{file} is a translation of {manifest.settings['source']}, whose text differed from "
            f"{source.name}. {remedy}"
        )
    return source


def _source_fingerprint(manifest: Manifest) -> str | None:
    """Older manifests fingerprint only the source's bytes, so its text is read from the file."""
    if recorded := manifest.results.get("details", {}).get("source_text"):
        return str(recorded)
    file = Path(manifest.settings["source"])
    if file.is_file() and fingerprint([file]) == manifest.inputs["source"]:
        return text_fingerprint(read_segments(file, manifest.settings["encoding"]))
    return None
