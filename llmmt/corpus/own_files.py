"""Files that llmmt wrote. They are UTF-8, and their manifests say their languages."""

from pathlib import Path

from llmmt.corpus.in_memory import is_from_python
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.manifest import Manifest, manifest_beside


def own_manifest(path: Path) -> Manifest | None:
    """The manifest beside `path`, unless there is none or the file has been edited since."""
    if not path.is_file() or not manifest_beside(path).exists():
        return None
    manifest = Manifest.read(manifest_beside(path))
    return manifest if manifest.content == fingerprint([path]) else None


def is_own(path: Path) -> bool:
    return is_from_python(path) or own_manifest(path) is not None
