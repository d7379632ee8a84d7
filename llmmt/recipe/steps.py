"""The steps of a run: each a stage, a job and a place. Equal jobs are one step."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llmmt
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Settings, Stage

TRAINING = ("pretrain", "sft", "nmt_pretrain", "nmt_train")
# They say how the hardware is used. Two systems that differ only there still share the step.
_NOT_IDENTITY = {
    "out", "overwrite", "micro_batch", "recompute", "offload", "compile", "deepspeed",
    "save_every", "save_minutes", "shard_size",
}  # fmt: skip


@dataclass(frozen=True)
class RecipeStep:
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
class RecipeSteps:
    """In an order in which they can run."""

    folder: Path
    overwrite: bool
    made: Mapping[str, Path]
    """Where earlier runs left these jobs. Each keeps its place, whatever systems come and go."""
    surveying: bool = False
    """Give new jobs no real place, so that nothing which follows them is taken for an old job."""
    by_identity: dict[str, RecipeStep] = field(default_factory=dict)

    def __iter__(self) -> Iterator[RecipeStep]:
        return iter(self.by_identity.values())

    def add(
        self, stage: str, name: str, owner: str, section: Settings | None = None, /, **fields: Any
    ) -> Path:
        """This job's output: at `name` or, if that is another job's, at `name.owner`."""
        settings = section.model_dump(exclude_unset=True) if section else {}
        given = {key: value for key, value in fields.items() if value is not None}
        wanted = self.folder / name
        job = getattr(llmmt, stage).job_type.parse(settings | given | {"out": wanted})
        identity = _identity(job.model_dump(mode="json"), self.folder)
        if identity not in self.by_identity:
            out = self.made.get(identity) or self._free_place(wanted, owner)
            job = job.model_copy(update={"out": out, "overwrite": self.overwrite})
            self.by_identity[identity] = RecipeStep(stage, job)
        return self.by_identity[identity].out

    def still_wanted(self) -> dict[str, Path]:
        return {key: place for key, place in self.made.items() if key in self.by_identity}

    def _free_place(self, wanted: Path, owner: str) -> Path:
        if self.surveying:
            return self.folder / "unplaced" / str(len(self.by_identity))
        taken = {*self.made.values(), *(step.out for step in self)}
        suffix = wanted.suffix if wanted.suffix in (".tsv", ".txt") else ""
        stem = wanted.name.removesuffix(suffix)
        names = [
            stem,
            f"{stem}.{owner}",
            *(f"{stem}.{owner}.{n}" for n in range(2, len(taken) + 2)),
        ]
        return next(p for name in names if (p := wanted.with_name(name + suffix)) not in taken)


def _identity(settings: Mapping[str, Any], folder: Path) -> str:
    """No two stages have the same settings. Paths in `folder` are relative, so that it can move."""
    kept = {key: value for key, value in settings.items() if key not in _NOT_IDENTITY}
    return json.dumps(kept, sort_keys=True).replace(json.dumps(f"{folder}/")[:-1], '"./')


def earlier_jobs(folder: Path) -> dict[str, Path]:
    """Each job that has an output or a draft in a run's folder, and its place."""
    records = [*folder.glob(f"*/*/{MANIFEST}"), *folder.glob(f"*/*.{MANIFEST}")]
    jobs: dict[Path, str] = {}
    for record in sorted(records, key=lambda path: path.stat().st_mtime_ns):  # the newest counts
        try:
            settings = Manifest.read(record).settings
        except LlmmtError:
            continue  # the step that wants this place will say so
        named = str(record).removesuffix(MANIFEST)[:-1]
        place = Path(named.removesuffix(".partial"))
        jobs.pop(place, None)
        jobs[place] = _identity(settings, Path(settings.get("out", "")).parent.parent)
    return {identity: place for place, identity in jobs.items()}
