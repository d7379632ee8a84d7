"""Atomic outputs: each is written to OUT.partial, then renamed into place with a manifest."""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic_core import to_jsonable_python

from llmmt.runtime.compression import OPENERS, compress, matches_suffix
from llmmt.runtime.disk import reporting_full_disk
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.inventory import added_files, file_sizes, lost_files, visible_names
from llmmt.runtime.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    TRAINING_DRAFT_FORMAT,
    Manifest,
    code_commit,
    manifest_beside,
)
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Role, Settings
from llmmt.runtime.work_folder import WorkFolder

Normalize = Callable[[dict[str, Any]], dict[str, Any]]
"""From a job's settings as JSON to those that take effect, so that equivalent jobs are equal."""

_UNWRITTEN_FORMATS = (".zip", ".tar", ".7z", ".rar", ".lz4", ".parquet", ".arrow", ".xlsx")
_MODEL_EXTRAS = ("logs", "snapshots", "README.md")
"""A model is whole without these, and users delete them to save space."""


class OutputJob(Settings, title="Output"):
    """A job that leaves a file or a folder."""

    out: Annotated[Path, Role.INCIDENTAL]
    """Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst."""
    overwrite: Annotated[bool, Role.INCIDENTAL] = False
    """Allow replacing a trained model, unfinished work, or an edited or foreign file."""
    redo: Annotated[bool, Role.INCIDENTAL] = False
    """Make the output again even if it is up to date, as after a change to the code."""

    def output(self) -> "Output":
        raise NotImplementedError


def setting_changes(
    job: Settings, earlier: Manifest, inputs: Collection[str], normalize: Normalize = dict
) -> list[str]:
    """Describe each setting that differs. Those that name `inputs` are compared by content."""
    ignored = {*job.fields_marked(Role.INCIDENTAL, Role.INPUT), *inputs}
    # A setting that is newer than the manifest counts as having had its default.
    defaults = {
        name: None if field.is_required() else to_jsonable_python(field.default)
        for name, field in type(job).model_fields.items()
    }
    before, now = normalize(defaults | earlier.settings), normalize(job.model_dump(mode="json"))
    return [
        f"{name} was {before[name]!r} and is now {now[name]!r}"
        for name in defaults
        if name not in ignored and name in before and name in now and before[name] != now[name]
    ]


@dataclass
class Draft:
    """An output being written."""

    path: Path
    """The file or folder to fill. A file is written plain, and compressed when it is finished."""
    work: Path
    """A folder for intermediate files, which is deleted when the output is finished."""
    manifest: Manifest

    def companion(self, name: str) -> Path:
        """Where to write one of the output's `companions`."""
        return self.work / f"companion.{name}"


@dataclass
class Output:
    """Where a job's result goes, whether what is there is up to date, and how to replace it."""

    stage: str
    job: OutputJob
    inputs: Mapping[str, Sequence[Path]]
    """The files behind each setting that names an input. Their contents count, not their names."""
    is_file: bool = False
    precious: bool = False
    """Too costly to replace without --overwrite or --redo, as a trained model is."""
    resumable: bool = False
    """An interrupted draft is kept for the same job to continue."""
    companions: Sequence[str] = ()
    """Further files that go with a file output. `rejected.tsv` becomes OUT.rejected.tsv."""
    normalize: Normalize = dict

    @property
    def path(self) -> Path:
        return self.job.out.resolve()

    @property
    def work(self) -> Path:
        return self.path.with_name(f"{self.path.name}.partial")

    @property
    def manifest_path(self) -> Path:
        return manifest_beside(self.path) if self.is_file else self.path / MANIFEST

    def companion(self, name: str) -> Path:
        return self.job.out.with_name(f"{self.job.out.name}.{name}")

    @cached_property
    def wanted(self) -> Manifest:
        return Manifest(
            stage=self.stage,
            settings=self.job.model_dump(mode="json"),
            inputs={name: fingerprint(files) for name, files in self.inputs.items()},
        )

    def changes(self, earlier: Manifest) -> list[str]:
        """Describe each input and setting that differs from those of `earlier`."""
        found = [
            f"the contents of {name} changed"
            for name in sorted(earlier.inputs.keys() | self.wanted.inputs.keys())
            if earlier.inputs.get(name) != self.wanted.inputs.get(name)
        ]
        return found + setting_changes(self.job, earlier, self.inputs, self.normalize)

    def existing(self) -> Manifest | None:
        """The manifest of what this stage left here earlier. Anything else here is refused."""
        self._check_place()
        if not self.path.exists():
            return None
        if self.manifest_path.exists():
            earlier = Manifest.read(self.manifest_path)
            edited = self.is_file and earlier.content != fingerprint([self.path])
            if earlier.stage == self.stage and not edited:
                return earlier
        foreign = f"{self.job.out} exists and is not as `llmmt {self.stage}` would have left it."
        if not self.is_file and any(self.path.iterdir()):
            raise LlmmtError(f"{foreign} Choose another --out, or remove the folder yourself.")
        if self.is_file and self.path.stat().st_size and not self.job.overwrite:
            raise LlmmtError(f"{foreign} Choose another --out, or pass --overwrite.")
        return None

    def finished(self) -> Manifest | None:
        """The manifest, if this job's output is already here. None if it must be written."""
        earlier = self.existing()
        if earlier is None or self._needs_replacing(earlier):
            self._check_companions()
            return None
        if lost := self._lost(earlier):
            say(f"{self.stage}: {self.job.out} has lost {lost[0]}, but the model itself is whole")
        else:
            say(f"{self.stage}: {self.job.out} is up to date")
        return earlier

    @contextmanager
    def writing(self) -> Iterator[Draft]:
        """Lock the draft against other jobs, and publish it if the block raises nothing."""
        self._check_place()
        work = WorkFolder(self.work)
        with reporting_full_disk(self.job.out), work.locked(self.job.out):
            # Another job may have finished here since `finished` looked.
            if self.precious and (earlier := self.existing()):
                self._needs_replacing(earlier)
            if not self._resumes(work) and (left := work.clear()):
                raise LlmmtError(f"{self.work / min(left)} cannot be removed. Remove it yourself.")
            draft = self.draft()
            try:
                self._start(draft, work)
                yield draft
                self._publish_file(draft) if self.is_file else self._publish_folder(draft)
            except BaseException:
                has_logs = self.resumable and draft.path.is_dir() and visible_names(draft.path)
                if not (work.has_progress or has_logs):
                    work.clear()
                    work.remove()
                raise
            work.clear()
        work.remove()

    def draft(self) -> Draft:
        """Where the draft lies. Only the process inside `writing` may change it."""
        manifest = self.wanted.model_copy(update={"commit": code_commit()}, deep=True)
        return Draft(self.work / "output", self.work, manifest)

    def _check_place(self) -> None:
        """Refuse an --out that this output must not or cannot take."""
        out, companions = self.job.out, list(map(self.companion, self.companions))
        sources = [file.resolve() for files in self.inputs.values() for file in files]
        kind = "file" if self.is_file else "folder"
        for place in (out, *companions):
            if any(source.is_relative_to(place.resolve()) for source in sources):
                raise LlmmtError(f"{place} is, or holds, an input. Choose another --out.")
            if place.exists() and not (place.is_file() if self.is_file else place.is_dir()):
                special = "" if place.is_file() or place.is_dir() else " but a device or a pipe"
                raise LlmmtError(
                    f"{place} exists and is not a {kind}{special}. Choose another --out."
                )
        if self.is_file and out.suffix.lower() in _UNWRITTEN_FORMATS:
            raise LlmmtError(
                f"{out}: the output is text, not a {out.suffix} file. Choose another --out, "
                "ending in .gz, .xz, .bz2 or .zst to compress it."
            )

    def _lost(self, earlier: Manifest) -> list[str]:
        if not self.is_file:
            return lost_files(self.path, earlier)
        return [file.name for file in map(self.companion, earlier.companions) if not file.exists()]

    def _needs_replacing(self, earlier: Manifest) -> bool:
        """Whether the finished output must be made again. Raises if that would lose work."""
        reasons = self.changes(earlier)
        if reasons and self.precious:
            self._refuse_unless_overwriting(self.job.out, reasons)
        lost = self._lost(earlier)
        if self.precious:
            lost = [name for name in lost if name.partition("/")[0] not in _MODEL_EXTRAS]
            if lost and not (self.job.redo or self.job.overwrite):
                raise LlmmtError(
                    f"{self.job.out / lost[0]} is missing or cut short. Restore it, or pass "
                    f"--redo to make {self.job.out} again."
                )
        reasons += [f"{name} is missing or cut short" for name in lost[:1]]
        if self.is_file and not matches_suffix(self.path, self.job.out.suffix):
            reasons.append("it is not compressed")
        if self.job.redo:
            reasons.append("--redo was given")
        if reasons and not self.is_file and (added := added_files(self.path, earlier)):
            raise LlmmtError(
                f"{self.job.out} must be made anew ({'; '.join(reasons)}), but {added[0]} "
                "was added to it and would be lost. Move that, or choose another --out."
            )
        return bool(reasons)

    def _check_companions(self) -> None:
        """Refuse to replace a companion file that is edited, or is not llmmt's."""
        for name in () if self.job.overwrite else self.companions:
            if self.companion(name).exists() and not self._is_as_written(name):
                raise LlmmtError(
                    f"{self.companion(name)} exists and is not as `llmmt {self.stage}` would have "
                    "left it. Move it, choose another --out, or pass --overwrite."
                )

    def _is_as_written(self, companion: str) -> bool:
        file, record = self.companion(companion), self.manifest_path
        if not record.is_file() or (earlier := Manifest.read(record)).stage != self.stage:
            return False
        if companion in earlier.companions:
            return earlier.companions[companion] == fingerprint([file])
        # Older manifests have no fingerprint of it, but were written after it.
        return file.stat().st_mtime_ns <= record.stat().st_mtime_ns

    def _refuse_unless_overwriting(self, place: Path, changes: list[str]) -> None:
        if not self.job.overwrite:
            raise LlmmtError(
                f"{place} holds the work of a different job: {'; '.join(changes)}. "
                "Undo that change, choose another --out, or pass --overwrite to replace it."
            )

    def _resumes(self, work: WorkFolder) -> bool:
        """Whether to continue the draft there. Raises if starting afresh would lose work."""
        if not work.record.exists():
            return False
        started = Manifest.read(work.record)
        changes = self.changes(started)
        if started.stage != self.stage:
            changes = [f"it is that of `llmmt {started.stage}`"]
        if self.job.redo and not started.settings.get("redo"):
            changes.append("it was started without --redo")  # and so perhaps by older code
        if changes and work.has_progress:
            self._refuse_unless_overwriting(self.work, changes)
        return self.resumable and not changes

    def _start(self, draft: Draft, work: WorkFolder) -> None:
        version = TRAINING_DRAFT_FORMAT if self.precious and self.resumable else FORMAT_VERSION
        draft.manifest.model_copy(update={"format": version}).write(work.record)
        if not self.is_file:
            draft.path.mkdir(exist_ok=True)

    def _publish_file(self, draft: Draft) -> None:
        result, manifest, record = draft.path, draft.manifest, self.work / "finished.json"
        if self.job.out.suffix.lower() in OPENERS:
            result = self.work / "compressed"
            compress(draft.path, result, self.job.out.suffix)
        manifest.content = fingerprint([result])
        manifest.companions = {x: fingerprint([draft.companion(x)]) for x in self.companions}
        manifest.write(record)  # the last write, so that a full disk leaves the old output
        self._check_companions()
        # In this order, a kill cannot leave a file that differs from its manifest.
        for old in (self.path, *map(self.companion, self.companions)):
            old.unlink(missing_ok=True)
        record.replace(self.manifest_path)
        for name in self.companions:
            shutil.move(draft.companion(name), self.companion(name))
        result.replace(self.path)

    def _publish_folder(self, draft: Draft) -> None:
        draft.manifest.entries = sorted(visible_names(draft.path) - {MANIFEST})
        draft.manifest.files = file_sizes(draft.path)
        draft.manifest.write(draft.path / MANIFEST)
        # safetensors writes for the owner alone, whereas the manifest has the umask's mode.
        for weights in draft.path.rglob("*.safetensors"):
            with suppress(OSError):  # some network disks have no modes to set
                shutil.copymode(draft.path / MANIFEST, weights)
        if self.path.exists():
            self.path.rename(self.work / "replaced")
        draft.path.rename(self.path)
