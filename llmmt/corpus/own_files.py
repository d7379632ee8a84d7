"""Files that llmmt wrote. They are UTF-8, and their manifests say their languages."""

from pathlib import Path

from llmmt.corpus.in_memory import is_from_python
from llmmt.corpus.languages import Langs
from llmmt.runtime.manifest import Manifest


def is_own(path: Path) -> bool:
    return is_from_python(path) or Manifest.describing(path) is not None


def own_langs(path: Path) -> tuple[str, ...]:
    """The languages of the columns of a file that llmmt wrote. Empty for any other file."""
    manifest = Manifest.describing(path)
    if not manifest or not isinstance(direction := manifest.settings.get("langs"), str):
        return ()
    langs, holds = Langs.stored(direction), manifest.settings.get("holds")
    if holds == "triples":
        return ()
    side = "target" if manifest.stage == "translate" else manifest.settings.get("side")
    side = "source" if holds == "text" else side
    return (getattr(langs, side),) if side else langs
