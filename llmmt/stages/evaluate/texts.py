"""Reading an evaluation's test sets, and making or reading each system's translations."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.corpus.sets.catalogue import SetUnavailable
from llmmt.corpus.spec import ReadingSettings, changed_options
from llmmt.metrics.scores import EXTRA_LINES
from llmmt.metrics.segments import read_aligned
from llmmt.report.evaluation import Gap, Sentences
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say
from llmmt.stages.evaluate.folder import ReportFolder
from llmmt.stages.evaluate.suite import SuiteEntry
from llmmt.stages.evaluate.systems import SOURCES, Outputs
from llmmt.stages.translate.prompting import under_one_rule
from llmmt.stages.translate.provenance import SourceText, check_provenance, text_fingerprint
from llmmt.stages.translate.stage import TranslateJob, translate_all

Texts = dict[str, Sentences]
"""The available sets, by their file name."""


class ExtraLines(NamedTuple):
    """A model's outputs that went on after a line break, which their text no longer shows."""

    total: int
    numbers: frozenset[int]
    """Their line numbers, as far as the manifest lists them."""

    def record(self, text: Sentences, run: str) -> int:
        """Add them to the faults of `text`. Returns the total, less any lines that it left out."""
        places = [place for place, number in enumerate(text.line_numbers) if number in self.numbers]
        text.faults[run][EXTRA_LINES] = places
        return self.total - len(self.numbers) + len(places)


def read_sets(suite: Sequence[SuiteEntry], reading: ReadingSettings) -> tuple[Texts, list[Gap]]:
    texts, gaps = {}, []
    for entry in suite:
        try:
            texts[entry.file_name] = _read_set(entry, reading)
        except SetUnavailable as error:
            gaps.append(Gap(test_set=entry.name, langs=str(entry.langs), reason=str(error)))
            say(f"evaluate: going on without {entry.name} {entry.langs}, which is not available")
    if not texts:
        raise LlmmtError("\n  ".join(["No set of the suite is available.", *map(str, gaps)]))
    return texts, gaps


def _read_set(entry: SuiteEntry, reading: ReadingSettings) -> Sentences:
    found = entry.spec.availability(entry.spec.read_as(entry.langs))
    if found.state == "missing":
        raise SetUnavailable(f"there is no {' or '.join(found.places)}")
    sources, references = map(list, zip(*entry.spec.rows(entry.langs, reading), strict=True))
    encoding = changed_options(entry.spec).get("encoding", reading.encoding)
    more = [
        read_aligned(file, encoding, len(sources), f"{entry.name} {entry.langs}")
        for file in entry.spec.references_for(entry.langs)
    ]
    numbers = list(range(1, len(sources) + 1))
    return Sentences(entry.name, str(entry.langs), numbers, sources, references, more)


def gather_translations(
    outputs: Outputs, texts: Texts, folder: ReportFolder, encoding: str
) -> dict[tuple[str, str], ExtraLines]:
    """Fill in each set's outputs. Returns the models' extra lines, by run and set.

    Files made elsewhere are read first, so that a fault in one costs no translating.
    """
    for name, text in texts.items():
        folder.write(f"{SOURCES}/{name}", "".join(f"{line}\n" for line in text.sources))
    jobs = [job for job in under_one_rule(outputs.jobs) if job.source and job.source.name in texts]
    _refuse_leaked_examples(jobs, texts)
    to_make = {job.out for job in jobs}
    files = {key: file for key, file in outputs.files.items() if key[1] in texts}
    for (run, name), file in files.items():
        if file not in to_make:
            texts[name].outputs[str(run)] = _read_outputs(file, texts[name], encoding)
    # Jobs that share a model must be consecutive, for it to load once. Servers go first, so
    # that one that is down costs no waiting.
    jobs.sort(key=lambda job: (not job.server, job.model, job.precision, job.batch_size or 0))
    manifests = dict(zip((job.out for job in jobs), translate_all(jobs), strict=True))
    extra_lines = {}
    for (run, name), file in files.items():
        if file in to_make:
            texts[name].outputs[str(run)] = _read_outputs(file, texts[name], encoding)
            if "extra_lines" in (results := manifests[file].results):  # not in older manifests
                numbers = frozenset(results.get("details", {}).get("extra_line_numbers", ()))
                extra_lines[str(run), name] = ExtraLines(results["extra_lines"], numbers)
    return extra_lines


def _refuse_leaked_examples(jobs: Sequence[TranslateJob], texts: Texts) -> None:
    for job in (job for job in jobs if job.examples):
        text = texts[Path(job.source or "").name]
        shown = {tuple(map(comparable, pair)) for pair in job.shown_pairs(job.langs)}
        rows = zip(text.sources, text.references, *text.more_references, strict=True)
        for line, (source, *references) in enumerate(rows, 1):
            if any((comparable(source), comparable(x)) in shown for x in references):
                raise LlmmtError(
                    f"The examples for {job.model} give away line {line} of {text.test_set} "
                    f"{text.langs}. Take them from a training or a dev set."
                )


def _read_outputs(file: Path, text: Sentences, encoding: str) -> list[str]:
    name = f"{text.test_set} {text.langs}"
    lines = read_aligned(file, encoding, len(text.sources), name)
    source = SourceText(f"the source of {name}", text_fingerprint(text.sources))
    check_provenance(file, Langs.parse(text.langs), source)
    return lines
