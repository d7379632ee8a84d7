"""Translate a file or standard input, one output line for each input line."""

import gc
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from itertools import groupby, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

from llmmt.corpus.lines import checked_lines, read_lines
from llmmt.corpus.spec import Encoding
from llmmt.decode.backend import Backend, TranslationOptions
from llmmt.decode.streams import ResumableFile, Tally, as_bytes, as_they_come
from llmmt.metrics.comet.folder import CometFolder
from llmmt.models.folders import ModelFolder
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Role, stage
from llmmt.stages.translate.translator import (
    TranslateSettings,
    Translator,
    TranslatorSettings,
    check_lines,
    translate_lines,
    warn_of_limit,
)

__all__ = ["TranslateJob", "TranslateSettings", "Translator", "translate", "translate_all"]

_BLOCK_ROWS = {"cpu": 1024, "cuda": 16384}
"""Lines are sorted, translated and saved in blocks that take this many rows of the batch."""


class TranslateJob(TranslatorSettings, OutputJob):
    source: Annotated[Path | None, Role.POSITIONAL] = None
    """The text to translate, one sentence a line. By default, standard input."""
    out: Annotated[Path | None, Role.INCIDENTAL] = None  # type: ignore[assignment]
    """A file for the translations, which resumes if interrupted. By default, standard output."""
    encoding: Encoding = "utf-8"
    """The text encoding of the source. Translations are always UTF-8."""

    def output(self) -> Output:
        if self.source is None or self.out is None:
            raise ValueError("only a job from a file to a file has an output")
        inputs = {"source": [self.source], "model": ModelFolder(self.model).files}
        if examples := self.open_examples():
            inputs["examples"] = list(examples.files)
        if self.mbr and self.utility == "comet":
            inputs["comet_model"] = CometFolder(self.comet_model).files
        return Output("translate", self, inputs, is_file=True, resumable=True)


@stage(TranslateJob)
def translate(job: TranslateJob) -> Manifest | None:
    """Translate a file or standard input: one output line for each input line, in order."""
    if job.out is None:
        _to_standard_output(job)
        return None
    if job.source:
        return translate_all([job])[0]
    job.task(job.open_backend(), job.langs)
    with NamedTemporaryFile(prefix="standard-input-") as copy:  # to know the job if it is resumed
        shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.flush()
        return translate_all([job.model_copy(update={"source": Path(copy.name)})])[0]


def translate_all(jobs: Iterable[TranslateJob]) -> list[Manifest]:
    """Run jobs from file to file. Neighbours share their model, which loads only if needed."""
    groups = groupby(jobs, lambda job: (job.model, job.precision, job.batch_size))
    return [manifest for _, alike in groups for manifest in _with_one_model(alike)]


def _with_one_model(jobs: Iterable[TranslateJob]) -> list[Manifest]:
    manifests, backend = [], None
    for job in jobs:
        output = job.output()
        if not (manifest := output.finished()):
            backend = backend or job.open_backend()
            with redirect_stdout(sys.stderr):
                manifest = _to_file(job, backend, output)
        manifests.append(manifest)
    if backend:
        del backend
        _give_back_gpu_memory()
    return manifests


def _give_back_gpu_memory() -> None:
    """torch keeps what it has freed, nearly the whole card, from unbabel-comet or CTranslate2."""
    import torch

    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def _to_file(job: TranslateJob, backend: Backend, output: Output) -> Manifest:
    (source,) = output.inputs["source"]
    task = job.task(backend, job.langs)
    total = _check_file(source, job.encoding, backend, task)
    job.check()
    with output.writing() as draft:
        file = ResumableFile(draft.path)
        if done := file.tally.lines:
            say(f"translate: going on after line {done:,}")
        lines = islice(read_lines(source, job.encoding), done, None)
        with progress(f"translating {source.name}", total, "lines", initial=done) as bar:
            for block in batched(lines, _block_lines(task)):
                file.append(block, translate_lines(backend, task, job, block, bar.update))
        draft.manifest.results = file.tally.model_dump()
    _warn(file.tally)
    return draft.manifest


def _to_standard_output(job: TranslateJob) -> None:
    backend, tally, out = job.open_backend(), Tally(), sys.stdout.buffer
    task = job.task(backend, job.langs)
    if job.source:
        total = _check_file(job.source, job.encoding, backend, task)
        blocks = batched(read_lines(job.source, job.encoding), _block_lines(task))
    else:
        total, blocks = None, as_they_come(_standard_input(job.encoding), _block_lines(task))
    with redirect_stdout(sys.stderr), progress("translating", total, "lines") as bar:
        job.check()
        for block in blocks:
            if not job.source:
                check_lines(backend, task, block, "Standard input", tally.lines)
            translations = translate_lines(backend, task, job, block, bar.update)
            bar.clear()
            out.write(as_bytes(translations))
            out.flush()
            tally.add(block, translations)
    _warn(tally)


def _standard_input(encoding: str) -> Iterator[str]:
    # A reader of its own: Python cannot exit while a thread waits on sys.stdin.
    with open(
        sys.stdin.fileno(), encoding=encoding, errors="surrogateescape", newline="\n", closefd=False
    ) as stream:
        try:
            yield from checked_lines(stream, "Standard input", encoding)
        except UnicodeError:
            raise LlmmtError(f"Standard input is not {encoding}. Name its --encoding.") from None


def _check_file(source: Path, encoding: str, backend: Backend, task: TranslationOptions) -> int:
    """Count the lines, and find a fault on the last of them before any is translated."""
    total = 0
    with progress(f"checking {source.name}", None, "lines") as bar:
        for block in batched(read_lines(source, encoding), 4096):
            check_lines(backend, task, block, str(source), total)
            total += len(block)
            bar.update(len(block))
    return total


def _block_lines(task: TranslationOptions) -> int:
    return max(1, _BLOCK_ROWS[default_device().type] // task.search.width)


def _warn(tally: Tally) -> None:
    warn_of_limit(tally.reached_limit)
    if tally.empty_outputs:
        say(f"translate: the model wrote nothing for {tally.empty_outputs:,} lines that have text.")
