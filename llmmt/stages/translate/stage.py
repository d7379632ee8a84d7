"""Translate a file or standard input, one output line for each input line."""

import errno
import gc
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from io import BytesIO
from itertools import groupby, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated, Any

from pydantic import PositiveInt

from llmmt.corpus.lines import checked_lines, read_lines
from llmmt.corpus.spec import Encoding
from llmmt.decode.backend import Backend, Translation, TranslationOptions, best_of
from llmmt.decode.streams import ResumableFile, Tally, as_bytes, as_json_lines, as_they_come
from llmmt.metrics.optimised import inherit
from llmmt.runtime.compression import open_for_writing
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Role, stage
from llmmt.stages.translate.lines import (
    check_lines,
    translate_n_best,
    warn_of_extra_lines,
    warn_of_limit,
)
from llmmt.stages.translate.provenance import text_fingerprint
from llmmt.stages.translate.settings import TranslateSettings, TranslatorSettings

__all__ = ["TranslateJob", "TranslateSettings", "release_gpu_memory", "translate", "translate_all"]


class TranslateJob(TranslatorSettings, OutputJob):
    source: Annotated[Path | None, Role.POSITIONAL] = None
    """The text to translate, one sentence a line. By default, standard input."""
    out: Annotated[Path | None, Role.INCIDENTAL] = None  # type: ignore[assignment]
    """A file for the translations, which resumes if interrupted, and is compressed if it ends in
    .gz, .xz, .bz2 or .zst. By default, standard output."""
    encoding: Encoding = "utf-8"
    """The text encoding of a source that is not UTF-8. Translations are always UTF-8."""
    n_best: PositiveInt | None = None
    """Write a JSON object for each line, with this many translations and their log-probabilities:
    the best beams, samples with --temperature, or the best by --mbr or --rerank."""

    def output(self) -> Output:
        if self.source is None or self.out is None:
            raise ValueError("only a job from a file to a file has an output")
        inputs = {"source": [self.source], **self.inputs()}
        return Output(
            "translate", self, inputs, is_file=True, resumable=True, normalize=self.in_use
        )

    def as_written(self, lines: list[str], groups: list[list[Translation]]) -> bytes:
        return as_json_lines(lines, groups) if self.n_best else as_bytes(map(best_of, groups))


@stage(TranslateJob)
def translate(job: TranslateJob) -> Manifest | None:
    """Translate a file or standard input: one output line for each input line, in order."""
    if job.out is None:
        _to_stream(job, sys.stdout.buffer)
        return None
    if job.out.is_char_device() or job.out.is_fifo():  # which must not be renamed over
        with open_for_writing(job.out, job.out.suffix) as stream:
            _to_stream(job, stream)
        return None
    if job.source:
        return translate_all([job])[0]
    job.task(job.open_backend(), job.langs, job.n_best)
    # A copy gives the input a fingerprint, by which an interrupted job is recognised.
    with NamedTemporaryFile(prefix="standard-input-") as copy:
        try:
            shutil.copyfileobj(sys.stdin.buffer if sys.stdin else BytesIO(), copy)
        except OSError as error:
            if error.errno != errno.EBADF:  # nohup opens standard input write-only
                raise
        copy.flush()
        if not copy.tell():
            raise LlmmtError(
                f"Standard input is empty, as it is under nohup or sbatch, so {job.out} was not "
                "written. Name the file to translate."
            )
        return translate_all([job.model_copy(update={"source": Path(copy.name)})])[0]


def translate_all(jobs: Iterable[TranslateJob]) -> list[Manifest]:
    """Run jobs from file to file. Consecutive jobs share their model, loaded only if needed."""
    groups = groupby(jobs, _backend_settings)
    return [manifest for _, alike in groups for manifest in _with_one_model(alike)]


def _backend_settings(job: TranslateJob) -> tuple[Any, ...]:
    served = (job.server, job.model_folder, job.server_fields) if job.server else ()
    return job.model, job.precision, job.batch_size, *served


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
        release_gpu_memory()
    return manifests


def release_gpu_memory() -> None:
    """Empty torch's caching allocator, which would starve unbabel-comet or CTranslate2."""
    torch = sys.modules.get("torch")  # which a server does not need
    if torch and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def _to_file(job: TranslateJob, backend: Backend, output: Output) -> Manifest:
    (source,) = output.inputs["source"]
    task = job.task(backend, job.langs, job.n_best)
    total = _check_file(source, job.encoding, backend, task)
    source_text = text_fingerprint(read_lines(source, job.encoding))
    if source_text == text_fingerprint([]) and not job.overwrite and _holds_text(output):
        raise LlmmtError(
            f"The source has no text, and {job.out} holds translations. Check the source, or "
            "pass --overwrite to replace them."
        )
    job.check()
    with output.writing() as draft:
        file = ResumableFile(draft.path)
        if done := file.tally.lines:
            say(f"translate: resuming after line {done:,}")
        lines = islice(read_lines(source, job.encoding), done, None)
        with progress(f"translating {source.name}", total, "lines", initial=done) as bar:
            for block in batched(lines, job.block_lines(task)):
                groups = translate_n_best(backend, task, job, block, bar.update)
                file.tally.add(block, list(map(best_of, groups)))
                file.append(job.as_written(block, groups))
        counts = file.tally.model_dump()
        numbers = counts.pop("extra_line_numbers")
        details = {"source_text": source_text, "extra_line_numbers": numbers}
        if optimised := job.optimised_on:
            details["optimised_on"] = [each.model_dump() for each in optimised]
        draft.manifest.results = counts | {"details": details}
        if folder := job.folder:
            inherit(draft.manifest, folder.path)
    _warn(file.tally)
    return draft.manifest


def _holds_text(output: Output) -> bool:
    return output.path.exists() and any(read_lines(output.job.out))


def _to_stream(job: TranslateJob, out: IO[bytes]) -> None:
    backend, tally = job.open_backend(), Tally()
    task = job.task(backend, job.langs, job.n_best)
    if job.source:
        total = _check_file(job.source, job.encoding, backend, task)
        blocks = batched(read_lines(job.source, job.encoding), job.block_lines(task))
    else:
        total, blocks = None, as_they_come(_standard_input(job.encoding), job.block_lines(task))
    with redirect_stdout(sys.stderr), progress("translating", total, "lines") as bar:
        job.check()
        for block in blocks:
            if not job.source:
                check_lines(backend, task, block, "Standard input", tally.lines)
            groups = translate_n_best(backend, task, job, block, bar.update)
            bar.clear()
            out.write(job.as_written(block, groups))
            out.flush()
            tally.add(block, list(map(best_of, groups)))
    _warn(tally)


def _standard_input(encoding: str) -> Iterator[str]:
    # Not sys.stdin itself: Python cannot exit while a thread waits on that.
    with open(
        sys.stdin.fileno(), encoding=encoding, errors="surrogateescape", newline="\n", closefd=False
    ) as stream:
        try:
            yield from checked_lines(stream, "Standard input", encoding)
        except UnicodeError:
            raise LlmmtError(f"Standard input is not {encoding}. Name its --encoding.") from None


def _check_file(source: Path, encoding: str, backend: Backend, task: TranslationOptions) -> int:
    """Count the lines, and refuse a bad one before any is translated."""
    total = 0
    with progress(f"checking {source.name}", None, "lines") as bar:
        for block in batched(read_lines(source, encoding), 4096):
            check_lines(backend, task, block, str(source), total)
            total += len(block)
            bar.update(len(block))
    return total


def _warn(tally: Tally) -> None:
    warn_of_limit(tally.reached_limit)
    warn_of_extra_lines(tally.extra_lines)
    if tally.empty_outputs:
        say(f"translate: the model wrote nothing for {tally.empty_outputs:,} lines that have text.")
