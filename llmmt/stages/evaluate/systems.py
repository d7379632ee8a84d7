"""The systems of an evaluation, and where each one's translations come from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import model_validator

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs
from llmmt.corpus.spec import CorpusFiles, ReadingSettings, changed_options
from llmmt.corpus.streams import uncompressed
from llmmt.decode.server.address import ServerUrl
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.report.evaluation import Gap
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.settings import Escaped
from llmmt.stages.evaluate.suite import SuiteEntry
from llmmt.stages.translate.inputs import is_model_folder, served_folder
from llmmt.stages.translate.stage import TranslateJob, TranslateSettings
from llmmt.tokens.prompts import Template

SOURCES, TRANSLATIONS = "sources", "translations"


class Run(NamedTuple):
    """A system, or one of several that differ only in their seed."""

    system: str
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.system}@{self.suffix}" if self.suffix else self.system

    @property
    def folder_name(self) -> str:
        return re.sub(r"^\.|[/\\%]", lambda match: f"%{ord(match[0]):02X}", str(self))


class System(ReadingSettings):
    """A path alone, or a mapping of these. The reading options are for its `examples`."""

    path: ModelName
    """A model's folder or hub name, a folder of output files, or one such file. With a server,
    the name that it knows."""
    translate: TranslateSettings | None = None
    """Its own way of translating, in place of the job's."""
    examples: CorpusFiles | None = None
    """Pairs for a few-shot prompt, source first."""
    prompt: Template | None = None
    """Its own prompt. Its other translation settings stay."""
    system_prompt: Escaped | None = None
    """Its own system prompt, for a chat model."""
    server: ServerUrl | None = None
    """Its own OpenAI-compatible server."""
    model_folder: ModelName | None = None
    """A served model's folder or hub name, so that it is prompted as it was trained."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if value == "":
            raise ValueError("name a model or outputs after the =")
        return {"path": value} if isinstance(value, str | Path) else value

    @property
    def local(self) -> Path:
        return Path(self.path).expanduser()

    @property
    def is_served(self) -> bool:
        """Whether it has a server of its own."""
        return bool(self.server or (self.translate and self.translate.server))

    @property
    def is_model(self) -> bool:
        if self.is_served:
            return True
        if self.local.exists():
            return is_model_folder(self.local)
        return uncompressed(self.local).suffix != ".txt"

    def folder(self, shared_server: str | None = None) -> ModelFolder | None:
        """None for outputs, and for a served model whose folder is not at hand."""
        if not self.is_model:
            return None
        if self.is_served or (shared_server and not self.translate):
            return served_folder(self.path, self.model_folder)
        return ModelFolder(self.path)


Systems = dict[Run, dict[Langs | None, System]]
"""What serves each direction of a run. None stands for every direction that is not named."""


def with_setting(
    named: Mapping[str, System], setting: str, values: Mapping[str, str]
) -> dict[str, System]:
    """Set `setting` for some systems, named by their key or, for all their runs, by NAME alone."""
    changed = dict(named)
    for name, value in sorted(values.items(), key=lambda item: len(item[0])):  # NAME@1 after NAME
        keys = [key for key in named if re.match(f"{re.escape(name)}($|[@:])", key)]
        if not keys:
            raise LlmmtError(f"{setting}: {name!r} is no system. {suggestion(name, named)}")
        changed |= {key: changed[key].model_copy(update={setting: value}) for key in keys}
        if not any(changed[key].is_model for key in keys):
            raise LlmmtError(f"{setting}: {name} is not a model, so it takes none.")
    return changed


def parse_systems(named: Mapping[str, System]) -> Systems:
    systems: Systems = {}
    for key, system in named.items():
        match = re.fullmatch(r"([^@:]+)(?:@([^@:]+))?(?::(.+))?", key)
        if not match or not key.isprintable():
            raise LlmmtError(f"{key!r} cannot name a system. Write NAME, NAME@RUN or NAME:en-ja.")
        try:
            langs = Langs.parse(match[3]) if match[3] else None
        except ValueError as error:
            raise LlmmtError(f"system {key}: {error}.") from None
        systems.setdefault(Run(match[1], match[2] or ""), {})[langs] = system
    for run in systems:
        if run.suffix and Run(run.system) in systems:
            raise LlmmtError(f"{run.system} is given with and without @. Give each run a suffix.")
    return systems


@dataclass
class Outputs:
    """A plan: each run's file for each set, the jobs that write those files, and the gaps."""

    out: Path
    settings: TranslateSettings
    reading: ReadingSettings
    overwrite: bool
    redo: bool
    files: dict[tuple[Run, str], Path] = field(default_factory=dict)
    """By run, and by the entry's file name."""
    jobs: list[TranslateJob] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def add(
        self, run: Run, parts: Mapping[Langs | None, System], suite: Sequence[SuiteEntry]
    ) -> None:
        directions = list(dict.fromkeys(entry.langs for entry in suite))
        named = {langs: langs.closest(filter(None, parts)) for langs in directions}
        if unused := [langs for langs in parts if langs and langs not in named.values()]:
            raise LlmmtError(f"system {run}: the suite has no {unused[0]} set. Check the name.")
        for langs in directions:
            system = parts.get(named[langs])
            entries = [entry for entry in suite if entry.langs == langs]
            if system is None:
                self._add_gap(run, langs, "nothing was given for this direction")
            elif system.is_model:
                self._add_model(run, system, entries)
            elif system.local.is_dir():
                self._add_folder(run, system.local, entries)
            else:
                served = entries if named[langs] else [x for x in suite if not named[x.langs]]
                self._add_file(run, system.local, served)
        if not any(owner == run for owner, _ in self.files):
            reason = next(gap.reason for gap in self.gaps if gap.system == str(run))
            raise LlmmtError(
                f"system {run} has nothing for any set of the suite: {reason}. Name a model of "
                f"these directions, or a folder with files such as {suite[0].file_name}."
            )

    def _add_model(self, run: Run, system: System, entries: Sequence[SuiteEntry]) -> None:
        langs, settings = entries[0].langs, system.translate or self.settings
        given = {"model": system.path, "langs": langs, "examples": system.examples}
        own = {"prompt", "system_prompt", "server", "model_folder"}
        given |= system.model_dump(include=own, exclude_none=True)
        if system.examples:
            given |= changed_options(self.reading) | changed_options(system)
        job = TranslateJob.parse(
            dict(settings) | given | {"overwrite": self.overwrite, "redo": self.redo}
        )
        job.check()
        backend = job.open_backend()
        try:
            job.task(backend, langs)
        except UnknownDirection as error:
            # The rest of the message is a remedy for `llmmt translate`.
            return self._add_gap(run, langs, str(error).partition(". ")[0])
        for entry in entries:
            file = entry.file_in(self.out / TRANSLATIONS / run.folder_name)
            source = self.out / SOURCES / entry.file_name
            self.files[run, entry.file_name] = file
            self.jobs.append(job.model_copy(update={"source": source, "out": file}))
        return None

    def _add_folder(self, run: Run, folder: Path, entries: Sequence[SuiteEntry]) -> None:
        for entry in entries:
            if (file := entry.file_in(folder)).exists():
                self.files[run, entry.file_name] = file
            else:
                self._add_gap(run, entry.langs, f"there is no {file}", entry.name)

    def _add_file(self, run: Run, file: Path, entries: Sequence[SuiteEntry]) -> None:
        if not file.exists():
            raise LlmmtError(f"system {run}: {file}: no such file. Check the path.")
        if len(entries) > 1:
            raise LlmmtError(
                f"system {run}: {file} is one file, but it would have to serve {len(entries)} "
                f"sets. Name a folder with files such as {entries[0].file_name}, or a file for "
                f"each direction, as in {run}:{entries[0].langs}=FILE."
            )
        self.files[run, entries[0].file_name] = file

    def _add_gap(self, run: Run, langs: Langs, reason: str, test_set: str | None = None) -> None:
        self.gaps.append(Gap(system=str(run), test_set=test_set, langs=str(langs), reason=reason))
