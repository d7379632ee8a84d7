"""The steps of a run: each a stage, a job and an output path. Equal jobs are one step."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Role, Settings, Stage
from llmmt.stages.table import COMMANDS, STAGES
from llmmt.train.settings import TrainSettings


@dataclass(frozen=True)
class RecipeStep:
    stage_name: str
    """Its name in the Python API."""
    job: OutputJob

    @property
    def stage(self) -> Stage[Any, Manifest]:
        return STAGES[self.stage_name].load()

    @property
    def out(self) -> Path:
        return self.job.out

    @property
    def trains(self) -> bool:
        return isinstance(self.job, TrainSettings)


@dataclass
class RecipeSteps:
    """In an order in which they can run."""

    folder: Path
    overwrite: bool
    made: Mapping[Path, str]
    """The outputs of earlier runs, with their jobs' identities. Each keeps its path, whatever
    systems come and go."""
    surveying: bool = False
    """Give new jobs no real path, so that no step after them is mistaken for an old job."""
    _steps: dict[Path, RecipeStep] = field(default_factory=dict)
    _paths: dict[str, Path] = field(default_factory=dict)
    """By identity."""

    def __iter__(self) -> Iterator[RecipeStep]:
        return iter(self._steps.values())

    def add(
        self, stage: str, name: str, owner: str, section: Settings | None = None, /, **fields: Any
    ) -> Path:
        """Return this job's output: at `name` or, if that is another job's, at `name.owner`."""
        settings = section.model_dump(exclude_unset=True) if section else {}
        given = {key: value for key, value in fields.items() if value is not None}
        wanted = self.folder / name
        job = STAGES[stage].load().job_type.parse(settings | given | {"out": wanted})
        key = identity(stage, job, self.folder)
        earlier = [path for path, made_by in self.made.items() if made_by == key]
        if wanted in earlier:  # if a job was done twice, each system keeps its own output
            out = wanted
        else:
            out = self._paths.get(key) or next(iter(earlier), None) or self._free(wanted, owner)
        self._paths.setdefault(key, out)
        if out in self._steps:
            job = _with_intervals_of(job, self._steps[out].job)
        job = job.model_copy(update={"out": out, "overwrite": self.overwrite})
        self._steps[out] = RecipeStep(stage, job)
        return out

    def still_wanted(self) -> dict[Path, str]:
        return {path: key for path, key in self.made.items() if path in self._steps}

    def _free(self, wanted: Path, owner: str) -> Path:
        if self.surveying:
            return self.folder / "unplaced" / str(len(self._steps))
        taken = {*self.made, *self._steps}
        suffix = wanted.suffix if wanted.suffix in (".tsv", ".txt") else ""
        stem = wanted.name.removesuffix(suffix)
        names = [
            stem,
            f"{stem}.{owner}",
            *(f"{stem}.{owner}.{n}" for n in range(2, len(taken) + 2)),
        ]
        return next(p for name in names if (p := wanted.with_name(name + suffix)) not in taken)


def identity(stage: str, job: Settings, folder: Path) -> str:
    """What makes two jobs the same step: the settings that would make an output stale.

    Inputs count by path here, as they may not exist yet. Paths in `folder` are relative, so that
    the folder can move.
    """
    settings = job.model_dump(mode="json", exclude=set(job.fields_marked(Role.INCIDENTAL)))
    text = json.dumps([stage, settings], sort_keys=True)
    return text.replace(json.dumps(f"{folder}/")[:-1], '"./')


def _with_intervals_of(other: OutputJob, job: OutputJob) -> OutputJob:
    """A shared step keeps its first system's settings, but saves and evaluates for every system."""
    names = [name for name in job.fields_marked(Role.INCIDENTAL) if name.endswith("_every")]
    intervals = {n: math.gcd(getattr(job, n) or 0, getattr(other, n) or 0) for n in names}
    return job.model_copy(update={name: every for name, every in intervals.items() if every})


def earlier_jobs(folder: Path) -> dict[Path, str]:
    """The path and the identity of each job that has an output or a draft in a run's folder."""
    records = [*folder.glob(f"*/*/{MANIFEST}"), *folder.glob(f"*/*.{MANIFEST}")]
    jobs: dict[Path, str] = {}
    for record in sorted(records, key=lambda path: path.stat().st_mtime_ns):  # the newest counts
        # A damaged manifest is reported by the step that wants its path.
        with suppress(LlmmtError, KeyError):
            manifest = Manifest.read(record)
            entry = COMMANDS[manifest.stage]
            # Parsed again, so that settings added since it was written get their defaults.
            job_type = entry.load().job_type
            known = manifest.settings.keys() & job_type.model_fields.keys()
            job = job_type.parse({name: manifest.settings[name] for name in known})
            path = Path(str(record).removesuffix(MANIFEST)[:-1].removesuffix(".partial"))
            jobs[path] = identity(entry.name, job, job.out.parent.parent)
    return jobs
