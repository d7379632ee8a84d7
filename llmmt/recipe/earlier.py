"""Recognising the jobs that earlier runs left in a run's folder."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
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


def identity(stage: str, job: Settings) -> str:
    """What makes two jobs the same step: the settings that would make an output stale.

    Inputs count by path here, as they may not exist yet.
    """
    settings = job.model_dump(mode="json", exclude=set(job.fields_marked(Role.INCIDENTAL)))
    return json.dumps([stage, settings], sort_keys=True)


def input_paths(job: OutputJob) -> list[Path]:
    """Every absolute path among a job's settings, but for its own output."""
    texts = _texts(job.model_dump(mode="json", exclude={"out"}))
    return [Path(text) for text in texts if text.startswith("/")]


def work_folder(out: Path) -> WorkFolder:
    return WorkFolder(out.with_name(f"{out.name}.partial"))


@dataclass(frozen=True)
class EarlierJob:
    """Its paths are today's, though the run's folder or the project may have moved since."""

    path: Path
    stage: str
    job: OutputJob
    manifest: Manifest
    identities: frozenset[str]
    """Its own, and that of any unfinished job that was replacing it."""

    @cached_property
    def inputs(self) -> list[Path]:
        return input_paths(self.job)

    @property
    def holds_training(self) -> bool:
        is_started = self.path.exists() or work_folder(self.path).has_progress
        return isinstance(self.job, TrainSettings) and is_started

    def model_differences(self, job: OutputJob) -> list[str]:
        """How `job` differs in settings or parent from this, if this is a finished model."""
        is_model = isinstance(job, TrainSettings) or "model" in type(job).model_fields
        is_model = is_model and self.stage != "synthesize"  # whose `model` is only its teacher
        if not is_model or type(job) is not type(self.job) or not manifest_of(self.path).exists():
            return []
        folder = self.path.parent.parent
        is_other_parent = _own_parents(self.job, folder) != _own_parents(job, folder)
        changes = setting_changes(job, self.manifest, self.manifest.inputs)
        return changes + ["it starts from another model"] * is_other_parent


EarlierJobs = Mapping[Path, EarlierJob]


def earlier_jobs(folder: Path, moves: Mapping[Path, Path] | None = None) -> EarlierJobs:
    """Each job that has an output or a draft in a run's folder, by its path, the newest first."""
    records = [*folder.glob(f"*/*/{MANIFEST}"), *folder.glob(f"*/*.{MANIFEST}")]
    jobs: dict[Path, EarlierJob] = {}
    for record in sorted(records, key=lambda path: -path.stat().st_mtime_ns):
        # A damaged or foreign manifest is reported by the step that wants its path.
        with suppress(LlmmtError, KeyError):
            found = _read(record, folder, moves or {})
            other = jobs.get(found.path, found)
            finished = other if record.parent == work_folder(found.path).path else found
            jobs[found.path] = replace(finished, identities=found.identities | other.identities)
    return jobs


def moved_inputs(earlier: EarlierJobs, named: Collection[Path], root: Path) -> dict[Path, Path]:
    """Where the earlier jobs' inputs are now, if the project was moved or copied to `root`.

    `named` are the paths that the recipe names today. Contents are compared later, as always.
    """
    inputs = {
        path
        for job in earlier.values()
        for path in job.inputs
        if not path.is_relative_to(job.path.parent.parent)
    }
    moves = {}
    for old in (path for path in inputs if path not in named and not path.is_relative_to(root)):
        endings = (root.joinpath(*old.parts[start:]) for start in range(1, len(old.parts)))
        if new := next(filter(Path.exists, endings), None):
            moves[old] = new
    return moves


def models_made_from(earlier: EarlierJobs) -> dict[Path, set[str]]:
    """For each output, the names of the trained models that were made from it."""
    names: dict[Path, set[str]] = {}
    for model in (job for job in earlier.values() if job.holds_training):
        waiting = list(model.inputs)
        while waiting:
            if (path := waiting.pop()) in earlier and model.path.name not in names.get(path, ()):
                names.setdefault(path, set()).add(model.path.name)
                waiting += earlier[path].inputs
    return names


def _read(record: Path, folder: Path, moves: Mapping[Path, Path]) -> EarlierJob:
    manifest = Manifest.read(record)
    folder_then = Path(manifest.settings["out"]).parent.parent

    def today(text: str) -> str:
        if not text.startswith("/"):
            return text
        if (path := Path(text)).is_relative_to(folder_then):
            return str(folder / path.relative_to(folder_then))
        return str(moves.get(path, text))

    manifest.settings = _map_texts(today, manifest.settings)
    entry = COMMANDS.get(manifest.stage) or STAGES[manifest.stage]
    # Parsed again, so that settings added since it was written get their defaults.
    job_type = entry.load().job_type
    known = manifest.settings.keys() & job_type.model_fields.keys()
    job = job_type.parse({name: manifest.settings[name] for name in known})
    path = Path(str(record).removesuffix(MANIFEST)[:-1].removesuffix(".partial"))
    return EarlierJob(path, entry.name, job, manifest, frozenset([identity(entry.name, job)]))


def _own_parents(job: Settings, folder: Path) -> list[Path]:
    """The models of the same run that a job starts from. Others are compared by content."""
    parents = (Path(getattr(job, name, None) or "") for name in _PARENT_MODELS)
    return [path for path in parents if path.is_relative_to(folder)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value


def _map_texts(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(change, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_map_texts(change, inner) for inner in value]
    return change(value) if isinstance(value, str) else value
