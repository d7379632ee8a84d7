"""What an adapter records of its base model, beyond the name in PEFT's config."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import write_json
from llmmt.runtime.manifest import MANIFEST, Manifest

ORIGIN = "base_model.json"


class Origin(BaseModel):
    fingerprint: str
    """Of the base model's files."""
    relative_path: str | None = None
    """From the run's output folder to a local base model, to find it again when both have moved."""
    four_bit: bool = False
    """Whether the adapter was trained on 4-bit weights."""

    @classmethod
    def read(cls, adapter: Path, base_name: str) -> Self | None:
        """None for an adapter that was made elsewhere."""
        if (adapter / ORIGIN).exists():
            try:
                return cls.model_validate_json((adapter / ORIGIN).read_bytes())
            except ValidationError:
                raise LlmmtError(f"{adapter / ORIGIN} is damaged. Copy it again.") from None
        if not (adapter / MANIFEST).exists():
            return None
        # The adapters of llmmt 0.1 have only their manifest.
        manifest = Manifest.read(adapter / MANIFEST)
        out = manifest.settings["out"]  # as typed, like the model: relative to an unknown folder
        base = base_name if Path(out).is_absolute() else manifest.settings["model"]
        relative_path = os.path.relpath(base, out)
        return cls(fingerprint=manifest.inputs["model"], relative_path=relative_path)

    def write(self, adapter: Path) -> None:
        write_json(adapter / ORIGIN, self.model_dump())

    def beside(self, adapter: Path) -> Path | None:
        """Where the base model lies if it was moved or copied along with `adapter`."""
        adapter = adapter.resolve()
        output = adapter.parent.parent if adapter.parent.name == "snapshots" else adapter
        return (output / self.relative_path).resolve() if self.relative_path else None
