"""Recognising the jobs that earlier runs left in a run's folder."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest, manifest_of
from llmmt.runtime.outputs import OutputJob, setting_changes
from llmmt.runtime.settings import Role, Settings
from llmmt.runtime.work_folder import WorkFolder
from llmmt.stages.table import COMMANDS, STAGES
from llmmt.train.settings import TrainSettings

_PARENT_MODELS = ("model", "pretrained")


def identity(stage: str, job: Settings, folder: Path) -> str:
    """What makes two jobs the same step: the settings that would make an output stale.

    Inputs count by path here, as they may not exist yet.
    """
    settings = job.model_dump(mode="json", exclude=set(job.fields_marked(Role.INCIDENTAL)))
    return relative_json([stage, settings], folder)


def relative_json(value: Any, folder: Path) -> str:
    """JSON in which paths within `folder` are relative, so that the folder can move."""
    return json.dumps(value, sort_keys=True).replace(json.dumps(f"{folder}/")[:-1], '"./')


def work_folder(out: Path) -> WorkFolder:
    return WorkFolder(out.with_name(f"{out.name}.partial"))


@dataclass(frozen=True)
class EarlierJob:
    path: Path
    stage: str
    job: OutputJob
    manifest: Manifest
    identity: str

    @property
    def folder(self) -> Path:
        """Where the run's folder was at the time."""
        return self.job.out.parent.parent

    @property
    def holds_training(self) -> bool:
        is_started = self.path.exists() or work_folder(self.path).has_progress
        return isinstance(self.job, TrainSettings) and is_started

    def is_other_model_than(self, job: OutputJob, folder: Path) -> bool:
        """Whether this is a finished model with other settings than `job`, or another parent."""
        is_model = isinstance(job, TrainSettings) or "model" in type(job).model_fields
        if not is_model or type(job) is not type(self.job) or not manifest_of(self.path).exists():
            return False
        parents = _own_parents(self.job, self.folder), _own_parents(job, folder)
        changes = setting_changes(job, self.manifest, self.manifest.inputs)
        return bool(changes) or parents[0] != parents[1]


def _own_parents(job: Settings, folder: Path) -> list[Path]:
    """The models of the same run that a job starts from. Others are compared by content."""
    parents = (Path(getattr(job, name, None) or "") for name in _PARENT_MODELS)
    return [path.relative_to(folder) for path in parents if path.is_relative_to(folder)]


def earlier_jobs(folder: Path) -> dict[Path, EarlierJob]:
    """Each job that has an output or a draft in a run's folder, by the output's path."""
    records = [*folder.glob(f"*/*/{MANIFEST}"), *folder.glob(f"*/*.{MANIFEST}")]
    jobs = {}
    for record in sorted(records, key=lambda path: path.stat().st_mtime_ns):  # the newest counts
        # A damaged or foreign manifest is reported by the step that wants its path.
        with suppress(LlmmtError, KeyError):
            manifest = Manifest.read(record)
            entry = COMMANDS.get(manifest.stage) or STAGES[manifest.stage]
            # Parsed again, so that settings added since it was written get their defaults.
            job_type = entry.load().job_type
            known = manifest.settings.keys() & job_type.model_fields.keys()
            job = job_type.parse({name: manifest.settings[name] for name in known})
            path = Path(str(record).removesuffix(MANIFEST)[:-1].removesuffix(".partial"))
            key = identity(entry.name, job, job.out.parent.parent)
            jobs[path] = EarlierJob(path, entry.name, job, manifest, key)
    return jobs
