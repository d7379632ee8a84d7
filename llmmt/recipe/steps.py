"""The steps of a run: each a stage, a job and a place. Equal jobs are one step."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llmmt
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest, manifest_beside
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Settings, Stage

TRAINING = ("pretrain", "sft", "nmt_pretrain", "nmt_train")
# They say how the hardware is used. Two systems that differ only there still share the step.
_NOT_IDENTITY = {
    "out", "overwrite", "micro_batch", "recompute", "offload", "compile", "deepspeed",
    "save_every", "save_minutes", "shard_size",
}  # fmt: skip


@dataclass(frozen=True)
class Step:
    stage_name: str
    """Its name in the Python API."""
    job: OutputJob

    @property
    def stage(self) -> Stage[Any, Manifest]:
        return getattr(llmmt, self.stage_name)

    @property
    def out(self) -> Path:
        return self.job.out


@dataclass
class Steps:
    """In an order in which they can run."""

    folder: Path
    overwrite: bool
    by_identity: dict[str, Step] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Step]:
        return iter(self.by_identity.values())

    def add(
        self, stage: str, name: str, owner: str, section: Settings | None = None, /, **fields: Any
    ) -> Path:
        """This job's output: at `name` or, if that is another job's, at `name.owner`."""
        settings = section.model_dump(exclude_unset=True) if section else {}
        given = {key: value for key, value in fields.items() if value is not None}
        wanted = self.folder / name
        job = getattr(llmmt, stage).job_type.parse(settings | given | {"out": wanted})
        identity = _identity(stage, job.model_dump(mode="json"))
        if identity not in self.by_identity:
            out = self._place(stage, identity, wanted, owner)
            job = job.model_copy(update={"out": out, "overwrite": self.overwrite})
            self.by_identity[identity] = Step(stage, job)
        return self.by_identity[identity].out

    def _place(self, stage: str, identity: str, wanted: Path, owner: str) -> Path:
        taken = {step.out for step in self}
        if stage in TRAINING:  # adding or renaming a system must not cost a training run
            for record in sorted(wanted.parent.glob(f"*/{MANIFEST}")):
                place = record.parent.with_name(record.parent.name.removesuffix(".partial"))
                if place not in taken and _recorded(stage, record) == identity:
                    return place
        suffix = wanted.suffix if wanted.suffix in (".tsv", ".txt") else ""
        stem = wanted.name.removesuffix(suffix)
        names = [
            stem,
            f"{stem}.{owner}",
            *(f"{stem}.{owner}.{n}" for n in range(2, len(taken) + 2)),
        ]
        return next(p for name in names if (p := wanted.with_name(name + suffix)) not in taken)


def _identity(stage: str, settings: Mapping[str, Any]) -> str:
    kept = {key: value for key, value in settings.items() if key not in _NOT_IDENTITY}
    return json.dumps([stage, kept], sort_keys=True)


def _recorded(stage: str, record: Path) -> str | None:
    try:
        return _identity(stage, Manifest.read(record).settings)
    except LlmmtError:
        return None


def manifest_path(out: Path) -> Path:
    return out / MANIFEST if out.is_dir() else manifest_beside(out)
