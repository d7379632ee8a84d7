"""Comparing an output folder with the list of files in its manifest."""

from pathlib import Path

from llmmt.runtime.manifest import MANIFEST, Manifest

# Users edit configs and model cards, so only these count as lost when they have shrunk.
_BINARY_SUFFIXES = (".npy", ".safetensors", ".bin", ".model", ".spm")


def visible_names(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()} - {".DS_Store"}


def file_sizes(folder: Path) -> dict[str, int]:
    """Each file at any depth, by its relative path, apart from the folder's own manifest."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {
        file.relative_to(folder).as_posix(): file.stat().st_size
        for file in files
        if file.name != ".DS_Store" and file != folder / MANIFEST
    }


def lost_files(folder: Path, manifest: Manifest) -> list[str]:
    """What is missing, or cut short as by an interrupted copy."""
    lost = []
    for name in manifest.files or manifest.entries:
        file, size = folder / name, manifest.files.get(name, 0)
        if not file.exists() or (file.suffix in _BINARY_SUFFIXES and file.stat().st_size < size):
            lost.append(name)
    return lost


def added_files(folder: Path, manifest: Manifest) -> list[str]:
    added = visible_names(folder) - {*manifest.entries, MANIFEST}
    if manifest.files:
        added |= file_sizes(folder).keys() - manifest.files.keys()
    return sorted(added)
