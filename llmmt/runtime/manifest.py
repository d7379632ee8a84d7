"""The record kept with every output: what made it, from what, and what it holds."""

from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_LIBRARIES = "llmmt torch transformers deepspeed peft tokenizers sentencepiece sacrebleu numpy"


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES.split():
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    return versions


def manifest_beside(file: Path) -> Path:
    return file.with_name(f"{file.name}.{MANIFEST}")


def manifest_of(output: Path) -> Path:
    return output / MANIFEST if output.is_dir() else manifest_beside(output)


class Manifest(BaseModel):
    format: int = FORMAT_VERSION
    stage: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    """The fingerprint of each input."""
    results: dict[str, Any] = {}
    """Counts and figures. What is too bulky to print stands under `details`."""
    content: str | None = None
    """The output's own fingerprint, where it is a single file that a user might edit."""
    entries: list[str] = []
    """What a folder held when it was finished. Anything more is the user's."""
    versions: dict[str, str] = Field(default_factory=library_versions)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            manifest = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise LlmmtError(
                f"{path} is damaged, or is not llmmt's. Restore it, or use another location."
            ) from None
        if manifest.format > FORMAT_VERSION:
            raise LlmmtError(f"{path} was written by a newer llmmt. Upgrade to read it.")
        return manifest

    def write(self, path: Path) -> None:
        replace_file(path, f"{self.model_dump_json(indent=2)}\n".encode())

    def __str__(self) -> str:
        shown = {name: value for name, value in self.results.items() if name != "details"}
        lines = [f"{name.replace('_', ' ')}: {_show(value)}" for name, value in shown.items()]
        return "\n".join([f"{self.stage}: {self.settings.get('out')}", *(f"  {x}" for x in lines)])


def _show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
