"""Outputs that are whole or absent: written aside, then renamed into place with a manifest."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.manifest import MANIFEST, Manifest, manifest_beside
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Role, Settings


class OutputJob(Settings, title="Output"):
    """A job that leaves a file or a folder."""

    out: Annotated[Path, Role.INCIDENTAL]
    """Where the result goes."""
    overwrite: Annotated[bool, Role.INCIDENTAL] = False
    """Allow replacing a trained model, or a file that this command did not write."""

    def output(self) -> "Output":
        raise NotImplementedError


def _visible(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()} - {".DS_Store"}


def setting_changes(job: Settings, earlier: Manifest, inputs: Collection[str]) -> list[str]:
    """In words. Settings that name `inputs` count by their files' contents, and not here."""
    ignored, now = (
        {*job.fields_marked(Role.INCIDENTAL, Role.INPUT), *inputs},
        job.model_dump(mode="json"),
    )
    found = []
    for name, field in type(job).model_fields.items():
        # A setting that is newer than the manifest counts as having had its default.
        default: Any = None if field.is_required() else to_jsonable_python(field.default)
        if name not in ignored and (before := earlier.settings.get(name, default)) != now[name]:
            found.append(f"{name} was {before!r} and is now {now[name]!r}")
    return found


@dataclass
class Draft:
    """An output being written."""

    path: Path
    """The file or folder to fill."""
    work: Path
    """A folder for intermediate files, which goes when the output is finished."""
    manifest: Manifest


@dataclass
class Output:
    stage: str
    job: OutputJob
    inputs: Mapping[str, Sequence[Path]]
    """The files behind each setting that names an input. Their contents count, not their names."""
    is_file: bool = False
    precious: bool = False
    """Too costly to replace unasked."""
    resumable: bool = False
    """An interrupted draft is kept for the same job to continue."""

    @property
    def path(self) -> Path:
        return self.job.out.resolve()

    @property
    def work(self) -> Path:
        return self.path.with_name(f"{self.path.name}.partial")

    @property
    def manifest_path(self) -> Path:
        return manifest_beside(self.path) if self.is_file else self.path / MANIFEST

    @cached_property
    def wanted(self) -> Manifest:
        return Manifest(
            stage=self.stage,
            settings=self.job.model_dump(mode="json"),
            inputs={name: fingerprint(files) for name, files in self.inputs.items()},
        )

    def changes(self, earlier: Manifest) -> list[str]:
        """What differs between the job behind `earlier` and this one, in words."""
        found = [
            f"the contents of {name} changed"
            for name in sorted(earlier.inputs.keys() | self.wanted.inputs.keys())
            if earlier.inputs.get(name) != self.wanted.inputs.get(name)
        ]
        return found + setting_changes(self.job, earlier, self.inputs)

    def existing(self) -> Manifest | None:
        """The manifest of what this stage left here earlier. Anything else here is refused."""
        sources = [file.resolve() for files in self.inputs.values() for file in files]
        if any(source.is_relative_to(self.path) for source in sources):
            raise LlmmtError(f"{self.job.out} is, or holds, an input. Choose another --out.")
        if not self.path.exists():
            return None
        if self.path.is_dir() == self.is_file:
            kind = "file" if self.is_file else "folder"
            raise LlmmtError(f"{self.job.out} exists and is not a {kind}. Choose another --out.")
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
        """The manifest, if this job's output is already here. None means: go on and write it."""
        earlier = self.existing()
        if earlier is None:
            return None
        if changes := self.changes(earlier):
            self._check_replaceable(earlier, changes)
            return None
        say(f"{self.stage}: {self.job.out} is up to date")
        return earlier

    @contextmanager
    def writing(self) -> Iterator[Draft]:
        """Hold the draft against other jobs, and publish it if the block ends well."""
        if self.work.exists() and any(self.work.iterdir()) and not self._lock_path.exists():
            raise LlmmtError(f"{self.work} is in the way and is not llmmt's. Move it.")
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock_path).acquire(blocking=False)
        except Timeout:
            raise LlmmtError(
                f"Another job is writing {self.job.out}. Wait for it, or choose another --out."
            ) from None
        with lock:
            # Another job may have finished here since `finished` looked.
            if self.precious and (earlier := self.existing()) and (found := self.changes(earlier)):
                self._check_replaceable(earlier, found)
            draft = self._start_draft()
            try:
                yield draft
            except BaseException:
                untouched = self.precious and not (self._has_checkpoints or _visible(draft.path))
                if untouched or not self.resumable:
                    self._clear_work()
                    shutil.rmtree(self.work, ignore_errors=True)
                raise
            self._publish(draft)
            self._clear_work()
        shutil.rmtree(self.work, ignore_errors=True)

    def draft(self) -> Draft:
        """Where the draft lies. Only the process inside `writing` may change it."""
        return Draft(self.work / "output", self.work, self.wanted.model_copy(deep=True))

    @property
    def _lock_path(self) -> Path:
        return self.work / "lock"

    @property
    def _has_checkpoints(self) -> bool:
        return (self.work / "checkpoints").exists()

    def _clear_work(self) -> None:
        """The record goes first and the lock stays, so what a kill leaves is known as litter."""
        (self.work / MANIFEST).unlink(missing_ok=True)
        for entry in set(self.work.iterdir()) - {self._lock_path}:
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()

    def _start_draft(self) -> Draft:
        draft, record = self.draft(), self.work / MANIFEST
        changes = self.changes(Manifest.read(record)) if record.exists() else []
        if changes and self.precious and self._has_checkpoints:
            self._refuse_unless_overwriting(self.work, changes)
        if changes or not (self.resumable and record.exists()):
            self._clear_work()
            if left := _visible(self.work) - {self._lock_path.name}:
                raise LlmmtError(f"{self.work / min(left)} cannot be removed. Remove it yourself.")
        self.wanted.write(record)
        if not self.is_file:
            draft.path.mkdir(exist_ok=True)
        return draft

    def _publish(self, draft: Draft) -> None:
        if self.is_file:
            draft.manifest.content = fingerprint([draft.path])
            # In this order, a kill cannot leave a file that its manifest disowns.
            self.path.unlink(missing_ok=True)
            draft.manifest.write(self.manifest_path)
            draft.path.replace(self.path)
            return
        draft.manifest.entries = sorted(_visible(draft.path) - {MANIFEST})
        draft.manifest.write(draft.path / MANIFEST)
        if self.path.exists():
            self.path.rename(self.work / "replaced")
        draft.path.rename(self.path)

    def _check_replaceable(self, earlier: Manifest, changes: list[str]) -> None:
        if self.precious:
            self._refuse_unless_overwriting(self.job.out, changes)
        if not self.is_file and (added := _visible(self.path) - {*earlier.entries, MANIFEST}):
            raise LlmmtError(
                f"{self.job.out} must be made anew ({'; '.join(changes)}), but {min(added)} "
                "was added to it and would be lost. Move that, or choose another --out."
            )

    def _refuse_unless_overwriting(self, place: Path, changes: list[str]) -> None:
        if not self.job.overwrite:
            raise LlmmtError(
                f"{place} holds the work of a different job: {'; '.join(changes)}. "
                "Undo that change, choose another --out, or pass --overwrite to replace it."
            )
