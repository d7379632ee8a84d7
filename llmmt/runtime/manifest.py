"""The record kept with every output: what made it, from what, and what it holds."""

import json
import subprocess
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.language_codes import respell_inputs, respell_settings

FORMAT_VERSION = 1
TRAINING_DRAFT_FORMAT = 2
"""Unfinished training has sharded checkpoints, which a reader of format 1 must leave alone."""
MANIFEST = "manifest.json"
_LIBRARIES = "llmmt torch transformers deepspeed peft tokenizers sentencepiece sacrebleu numpy"
_CHECKOUT = Path(__file__).parents[2]


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES.split():
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    return versions


@cache
def code_commit(checkout: Path = _CHECKOUT) -> str | None:
    """The git commit of the running llmmt, with `-dirty` if tracked files differ from it."""
    try:
        if not (checkout / ".git").exists():  # pip records the commit of `pip install git+...`
            origin = json.loads(distribution("llmmt").read_text("direct_url.json") or "{}")
            return origin.get("vcs_info", {}).get("commit_id")
        status = "git --no-optional-locks status --porcelain=v2 --branch --untracked-files=no"
        lines = subprocess.run(
            status.split(), cwd=checkout, capture_output=True, check=True, timeout=10
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError, PackageNotFoundError):
        return None
    commit = lines[0].removeprefix(b"# branch.oid ").decode()
    return commit if all(line.startswith(b"#") for line in lines) else f"{commit}-dirty"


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
    companions: dict[str, str] = {}
    """The fingerprint of each further file that was written beside that one."""
    entries: list[str] = []
    """The top level of a folder when it was finished. Anything more is the user's."""
    files: dict[str, int] = {}
    """The size of each file in that folder, at any depth. Older manifests have only `entries`."""
    commit: str | None = None
    """The git commit of the llmmt that wrote the output, if that is known."""
    versions: dict[str, str] = Field(default_factory=library_versions)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            manifest = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise LlmmtError(
                f"{path} is damaged, or is not llmmt's. Restore it, or use another location."
            ) from None
        if manifest.format > max(FORMAT_VERSION, TRAINING_DRAFT_FORMAT):
            raise LlmmtError(f"{path} was written by a newer llmmt. Upgrade to read it.")
        manifest.settings = respell_settings(manifest.settings)
        manifest.inputs = respell_inputs(manifest.inputs)
        return manifest

    @classmethod
    def describing(cls, file: Path) -> Self | None:
        """The manifest beside `file`, unless the file was edited or replaced since."""
        beside = manifest_beside(file.resolve())
        manifest = cls.read(beside) if beside.is_file() else None
        return manifest if manifest and manifest.content == fingerprint([file]) else None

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
