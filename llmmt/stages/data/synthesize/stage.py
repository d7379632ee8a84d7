"""Translating monolingual text a block at a time, and writing the pairs that pass the checks."""

from collections.abc import Iterable, Iterator
from itertools import islice

from llmmt.corpus.lines import one_line
from llmmt.corpus.pairs import Pair
from llmmt.decode.backend import Backend, TooLong, Translation, TranslationOptions
from llmmt.decode.search import OnProgress
from llmmt.metrics.checks import FaultFinder
from llmmt.metrics.scores import FAULTS
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import append_after
from llmmt.runtime.iteration import batched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Draft, Output
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import stage
from llmmt.runtime.work_folder import SAVED_LINES
from llmmt.stages.data.synthesize.settings import SynthesizeJob
from llmmt.stages.data.synthesize.tally import SynthesisTally
from llmmt.stages.data.synthesize.text import lines_to_translate
from llmmt.stages.translate.lines import translate_n_best
from llmmt.stages.translate.stage import release_gpu_memory

_CHECKED_AT_ONCE = 64  # lines, since each one that is too long costs a check of those after it
_JUDGED_AFTER = 1000


@stage(SynthesizeJob)
def synthesize(job: SynthesizeJob) -> Manifest:
    """Turn monolingual text into pairs, by forward translation or back-translation.

    Translations that fail the output checks are dropped and counted. A stopped job resumes.
    """
    output = job.output()
    if finished := output.finished():
        return finished
    manifest = _synthesize(job, output)
    release_gpu_memory()
    return manifest


def _synthesize(job: SynthesizeJob, output: Output) -> Manifest:
    backend = job.open_backend()
    task = job.own_task(backend)
    lines, total = lines_to_translate(job)
    job.check()
    job.check_server()
    with output.writing() as draft:
        saved = SynthesisTally.read(draft.work) if draft.path.exists() else None
        tally = saved or SynthesisTally(total=total)
        if tally.lines:
            say(f"synthesize: resuming after line {tally.lines:,}")
        with progress("synthesizing", total, "lines", initial=tally.lines) as bar:
            for block in batched(islice(lines, tally.lines, None), job.block_lines(task)):
                pairs = list(_checked_pairs(job, backend, task, block, tally, bar.update))
                tally.lines, tally.pairs = tally.lines + len(block), tally.pairs + len(pairs)
                rate = bar.format_dict["rate"]
                tally.seconds_left = (total - tally.lines) / rate if rate else None
                _save(pairs, tally, draft)
                if not tally.pairs and tally.lines >= min(total, _JUDGED_AFTER):
                    (draft.work / SAVED_LINES).unlink()  # nothing is worth resuming
                    raise LlmmtError(_nothing_passes(job, tally))
        draft.manifest.results = tally.results()
    return draft.manifest


def _checked_pairs(
    job: SynthesizeJob,
    backend: Backend,
    task: TranslationOptions,
    block: list[str],
    tally: SynthesisTally,
    tick: OnProgress,
) -> Iterator[Pair]:
    """The pairs that a block of lines makes. What is dropped is counted in `tally`."""
    lines = list(_fitting(backend, task, block, tally))
    tick(len(block) - len(lines))
    # Copies are looked for even if they are kept, or they would count as the wrong language.
    finder = FaultFinder(job.translated, [x for x in FAULTS if x == "copied" or x not in job.keep])
    for line, found in zip(lines, translate_n_best(backend, task, job, lines, tick), strict=True):
        for text, translation in {one_line(each.text): each for each in found}.items():
            if reason := _fault(job, finder, line, translation):
                tally.drop(reason, line, text)
            elif job.back:
                yield Pair(f"{job.tag} {text}" if job.tag else text, line)
            else:
                yield Pair(line, text)


def _fault(
    job: SynthesizeJob, finder: FaultFinder, line: str, translation: Translation
) -> str | None:
    """Why a translation is dropped, if it is."""
    if translation.extra_lines and job.line_break != "join" and "extra_lines" not in job.keep:
        return "extra_lines"  # its first line may be only a chat model's preamble
    fault = finder.fault(line, translation.text)
    if fault and fault not in job.keep:
        return fault
    return "reached_limit" if translation.reached_limit else None


def _fitting(
    backend: Backend, task: TranslationOptions, block: list[str], tally: SynthesisTally
) -> Iterator[str]:
    """The lines that fit the model. One long line must not stop the work on a crawl."""
    for lines in batched(block, _CHECKED_AT_ONCE):
        while lines:
            try:
                backend.check(lines, task)
            except TooLong as error:
                yield from lines[: error.index]
                tally.drop("too_long", lines[error.index], "")
                lines = lines[error.index + 1 :]
            else:
                yield from lines
                break


def _save(pairs: Iterable[Pair], tally: SynthesisTally, draft: Draft) -> None:
    """Append the pairs, and only then record them."""
    block = "".join(f"{pair.source}\t{pair.target}\n" for pair in pairs).encode()
    tally.size = append_after(draft.path, tally.size, block)
    tally.write(draft.work)


def _nothing_passes(job: SynthesizeJob, tally: SynthesisTally) -> str:
    reason = max(tally.dropped, key=tally.dropped.__getitem__)
    line, text = tally.examples[reason][0]
    return (
        f"No translation of the first {tally.lines:,} lines passes the checks. Most are dropped as "
        f"{reason}, such as {text[:80]!r} for {line[:80]!r}. Check that {job.model} translates "
        f"{job.translated}, or name the faults to --keep."
    )
