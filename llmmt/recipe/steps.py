"""The steps of a run: each a stage, a job and an output path. Equal jobs are one step."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any

from llmmt.recipe.earlier import EarlierJob, EarlierJobs, identity, input_paths, models_made_from
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Role, Settings, Stage
from llmmt.stages.data.synthesize.settings import SynthesizeJob
from llmmt.stages.table import STAGES
from llmmt.train.settings import TrainSettings

TEXT_SUFFIXES = (".tsv", ".txt", ".jsonl")


@dataclass(frozen=True)
class RecipeStep:
    stage_name: str
    """Its name in the Python API."""
    job: OutputJob
    section: str | None = None
    """Where a recipe gives its settings, as in `sft` or `finish.export`."""

    @property
    def stage(self) -> Stage[Any, Manifest]:
        return STAGES[self.stage_name].load()

    @property
    def out(self) -> Path:
        return self.job.out

    @property
    def trains(self) -> bool:
        return isinstance(self.job, TrainSettings)

    @property
    def is_costly(self) -> bool:
        """Whether it may take days, and may not repeat bit for bit."""
        return self.trains or isinstance(self.job, SynthesizeJob)

    @cached_property
    def inputs(self) -> list[Path]:
        return input_paths(self.job)


@dataclass
class RecipeSteps:
    """In an order in which they can run."""

    folder: Path
    overwrite: bool
    earlier: EarlierJobs
    reserved: Sequence[Path] | None = None
    """The earlier outputs that the recipe still wants. Each keeps its path, whatever systems come
    and go. None for the survey that finds them, in which new jobs get no real path."""
    variants: dict[Path, str] = field(default_factory=dict)
    """For each new variant of a finished model, which model that is and how they differ."""
    notices: list[str] = field(default_factory=list)
    _steps: dict[Path, RecipeStep] = field(default_factory=dict)
    _keys: dict[Path, str] = field(default_factory=dict)
    """Each step's identity."""

    def __iter__(self) -> Iterator[RecipeStep]:
        return iter(self._steps.values())

    def add(
        self,
        stage: str,
        name: str,
        owner: str,
        section: tuple[str, Settings | Mapping[str, Any]] | None = None,
        /,
        **fields: Any,
    ) -> Path:
        """Return this job's output: at `name` or, if that is another job's, at a longer name.

        `section` is the recipe's key for the stage's settings, and those settings.
        """
        key, settings = section or (None, {})
        if isinstance(settings, Settings):
            settings = settings.model_dump(exclude_unset=True)
        given = {setting: value for setting, value in fields.items() if value is not None}
        wanted = self.folder / name
        job = STAGES[stage].load().job_type.parse({**settings, **given, "out": wanted})
        out = self._path_for(stage, job, owner)
        if out in self._steps:
            job = _with_intervals_of(job, self._steps[out].job)
        job = job.model_copy(update={"out": out, "overwrite": self.overwrite})
        self._steps[out] = RecipeStep(stage, job, key)
        return out

    def redo(self, names: Iterable[str]) -> None:
        """Mark steps to be done again, each named by its path in the run or by its folder."""
        known = {str(out.relative_to(self.folder)): out for out in self._steps}
        for name in names:
            chosen = [out for out in self._steps if out.is_relative_to(self.folder / name)]
            if not chosen:
                raise LlmmtError(f"--redo: the run has no step {name}. {suggestion(name, known)}")
            for out in chosen:
                self.set_redo(out, True)

    def set_redo(self, out: Path, redo: bool) -> None:
        step = self._steps[out]
        self._steps[out] = replace(step, job=step.job.model_copy(update={"redo": redo}))

    def making(self, path: str | Path) -> RecipeStep | None:
        """The step whose output is, or holds, `path`."""
        within = (Path(path), *Path(path).parents)
        return next((self._steps[out] for out in within if out in self._steps), None)

    def needed_for(self, paths: Iterable[str | Path]) -> list[RecipeStep]:
        """The steps that make these paths, and all that those steps need, in order."""
        needed, waiting = set(), list(paths)
        while waiting:
            if (step := self.making(waiting.pop())) and step.out not in needed:
                needed.add(step.out)
                waiting += step.inputs
        return [step for step in self if step.out in needed]

    def trained_on(self, stage: str, fields: Mapping[str, Any], system: str) -> list[EarlierJob]:
        """The earlier jobs with these settings on whose output `system` has a model to keep."""
        key = identity(stage, STAGES[stage].load().job_type.parse({**fields, "out": self.folder}))
        alike = [job for job in self.earlier.values() if key in job.identities]
        return [job for job in alike if not self.overwrite and self._serves(job.path, system)]

    def lineage(self, model: str | Path) -> Iterator[RecipeStep]:
        """The step that makes `model`, then the one that makes the model it starts from, and on."""
        step = self.making(model)
        while step:
            yield step
            step = self.making(getattr(step.job, "model", None) or "")

    def origin(self, model: str | Path) -> str:
        """The model that `model` is trained from, whose size and tokenizer it keeps."""
        while (step := self.making(model)) and step.stage_name != "extend":
            if not (parent := getattr(step.job, "model", None)):
                return str(step.out)
            model = parent
        return str(model)

    def _path_for(self, stage: str, job: OutputJob, owner: str) -> Path:
        key = identity(stage, job)
        same = [
            path
            for path, earlier in self.earlier.items()
            if key in earlier.identities and self._keys.get(path, key) == key
        ]
        if job.out in same:  # if a job was done twice, each system keeps its own output
            out = job.out
        else:
            shared = [path for path, other in self._keys.items() if other == key]
            out = next(iter(shared + same), None) or self._new_path(job, owner)
        self._keys[out] = key
        return out

    def _new_path(self, job: OutputJob, owner: str) -> Path:
        if self.reserved is None:  # so that no step after this one is mistaken for an old job
            return self.folder / "unplaced" / str(len(self._steps))
        suffix = job.out.suffix if job.out.suffix in TEXT_SUFFIXES else ""
        stem, differences = job.out.name.removesuffix(suffix), self._differences(job.out, job)
        label = _variant_label(job, self.earlier[job.out].job) if differences else owner
        names = chain([stem, f"{stem}.{label}"], (f"{stem}.{label}.{n}" for n in count(2)))
        paths = (job.out.with_name(name + suffix) for name in names)
        path = next(path for path in paths if self._is_free(path, job, owner))
        if differences:
            beside = job.out.relative_to(self.folder)
            self.variants[path] = f"a variant of {beside}, which is kept: {'; '.join(differences)}"
        return path

    def _is_free(self, path: Path, job: OutputJob, owner: str) -> bool:
        if path in (self.reserved or ()) or path in self._steps or self._differences(path, job):
            return False
        # Jobs are known by their inputs' paths. If new data took the path of a dropped system's,
        # that system's models would be mistaken for this one's.
        is_unused = path not in self._models_made_from
        return is_unused or self._serves(path, owner) or isinstance(job, TrainSettings)

    def _serves(self, path: Path, system: str) -> bool:
        """Whether a model of this system was made from the earlier output at `path`."""
        models = self._models_made_from.get(path, ())
        return any(re.match(rf"{re.escape(system)}($|[.@])", name) for name in models)

    def _differences(self, path: Path, job: OutputJob) -> list[str]:
        earlier = None if self.overwrite else self.earlier.get(path)
        return earlier.model_differences(job) if earlier else []

    @cached_property
    def _models_made_from(self) -> dict[Path, set[str]]:
        return models_made_from(self.earlier)


def _variant_label(job: OutputJob, other: OutputJob) -> str:
    """`lora`, or `epochs-3`: the first plain setting in which `job` differs."""
    incidental = job.fields_marked(Role.INCIDENTAL)
    for name, value in sorted(job, key=lambda setting: not isinstance(setting[1], str)):
        is_plain = isinstance(value, int | float | str) and re.fullmatch(r"[\w.+-]+", str(value))
        if is_plain and name not in incidental and value != getattr(other, name):
            return value if isinstance(value, str) else f"{name}-{value}"
    return "variant"


def _with_intervals_of(other: OutputJob, job: OutputJob) -> OutputJob:
    """A shared step keeps its first system's settings, but saves and evaluates for every system."""
    names = [name for name in job.fields_marked(Role.INCIDENTAL) if name.endswith("_every")]
    intervals = {n: math.gcd(getattr(job, n) or 0, getattr(other, n) or 0) for n in names}
    return job.model_copy(update={name: every for name, every in intervals.items() if every})
