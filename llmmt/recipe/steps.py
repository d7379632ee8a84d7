"""The steps of a run: each a stage, a job and an output path. Equal jobs are one step."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from llmmt.recipe.earlier import EarlierJob, identity, relative_json
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Role, Settings, Stage
from llmmt.stages.data.gather import Part
from llmmt.stages.table import STAGES
from llmmt.train.settings import TrainSettings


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

    @cached_property
    def named_paths(self) -> list[Path]:
        """Every absolute path among its settings, but for its own output."""
        texts = _texts(self.job.model_dump(mode="json", exclude={"out"}))
        return [Path(text) for text in texts if text.startswith("/")]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value


@dataclass
class RecipeSteps:
    """In an order in which they can run."""

    folder: Path
    overwrite: bool
    earlier: Mapping[Path, EarlierJob]
    reserved: Sequence[Path] | None = None
    """The earlier outputs that the recipe still wants. Each keeps its path, whatever systems come
    and go. None for the survey that finds them, in which new jobs get no real path."""
    _steps: dict[Path, RecipeStep] = field(default_factory=dict)
    _paths: dict[str, Path] = field(default_factory=dict)
    """By identity."""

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
            for step in map(self._steps.__getitem__, chosen):
                self._steps[step.out] = replace(
                    step, job=step.job.model_copy(update={"redo": True})
                )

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
                waiting += step.named_paths
        return [step for step in self if step.out in needed]

    def origin(self, model: str | Path) -> str:
        """The model that `model` is trained from, whose size and tokenizer it keeps."""
        while (step := self.making(model)) and step.stage_name != "extend":
            if not (parent := getattr(step.job, "model", None)):
                return str(step.out)
            model = parent
        return str(model)

    def tests_added_since_training(
        self, stage: str, fields: Mapping[str, Any], tests: Sequence[Part]
    ) -> list[int]:
        """The places in `fields["held_out"]` of the test sets that an earlier such step lacked.

        Holding them out now would change the data that the folder's models were trained on.
        """
        if not any(earlier.holds_training for earlier in self.earlier.values()):
            return []
        job = STAGES[stage].load().job_type.parse({**fields, "out": self.folder})
        now, known = self._as_text(job.held_out, self.folder), self._as_text(tests, self.folder)
        fewest = None
        for earlier in (x for x in self.earlier.values() if x.stage == stage):
            then = self._as_text(getattr(earlier.job, "held_out"), earlier.folder)  # noqa: B009
            added = [place for place, part in enumerate(now) if part not in then]
            kept = [part for place, part in enumerate(job.held_out) if place not in added]
            as_then = identity(stage, job.model_copy(update={"held_out": kept}), self.folder)
            if as_then == earlier.identity and all(now[place] in known for place in added):
                fewest = added if fewest is None else min(fewest, added, key=len)
        return fewest or []

    @staticmethod
    def _as_text(parts: Sequence[Part], folder: Path) -> list[str]:
        dumps = (part.model_dump(mode="json", include=set(Part.model_fields)) for part in parts)
        return [relative_json(dump, folder) for dump in dumps]

    def _path_for(self, stage: str, job: OutputJob, owner: str) -> Path:
        key = identity(stage, job, self.folder)
        places = self.earlier if self.reserved is None else self.reserved
        same = [path for path in places if self.earlier[path].identity == key]
        here = self.earlier.get(job.out)
        # If a job was done twice, each system keeps its own output.
        if here and here.identity == key and (job.out in same or job.out not in self._steps):
            out = job.out
        else:
            out = self._paths.get(key) or next(iter(same), None) or self._new_path(job, owner)
        self._paths.setdefault(key, out)
        return out

    def _new_path(self, job: OutputJob, owner: str) -> Path:
        if self.reserved is None:  # so that no step after this one is mistaken for an old job
            return self.folder / "unplaced" / str(len(self._steps))
        suffix = job.out.suffix if job.out.suffix in (".tsv", ".txt") else ""
        stem, label = job.out.name.removesuffix(suffix), owner
        if job.out in self.earlier and self._holds_other_model(job.out, job):
            label = _variant_label(job, self.earlier[job.out].job)
        for number in count():
            name = [stem, f"{stem}.{label}"][number] if number < 2 else f"{stem}.{label}.{number}"
            path = job.out.with_name(name + suffix)
            taken = path in self.reserved or path in self._steps
            if not taken and not self._holds_other_model(path, job):
                break
        return path

    def _holds_other_model(self, path: Path, job: OutputJob) -> bool:
        earlier = None if self.overwrite else self.earlier.get(path)
        return earlier is not None and earlier.is_other_model_than(job, self.folder)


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
