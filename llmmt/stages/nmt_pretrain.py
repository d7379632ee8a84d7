"""`llmmt nmt pretrain`: auto-encoding or MASS, on artificial rows or on monolingual text."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from llmmt.corpus.pairs import Encoding
from llmmt.models.architecture import POSITIONS
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.settings import Role, stage
from llmmt.runtime.team import join_team
from llmmt.stages.nmt_rows import Material, Text, artificial_material, text_material, tokenize_texts
from llmmt.stages.nmt_settings import TransformerSettings
from llmmt.tokens.artificial import Floats, chances_of, id_chances
from llmmt.tokens.joint import JointVocabulary, read_frequencies, write_frequencies
from llmmt.tokens.lessons import AutoEncoding, Course, Mass, Rows

# An input that is in use counts by its contents. One that is not must not make the model stale.
Input = Annotated[Path | None, Role.INCIDENTAL]


class NmtPretrainSettings(TransformerSettings):
    data: Literal["random", "unigram", "zipf", "source", "target", "both"] = "zipf"
    """How ids are drawn: evenly, as often as in the vocabulary's corpus, or by Zipf's law. Or
    real text, in one language or half in each."""
    objective: Literal["ae", "mass"] = "ae"
    """Write the whole row again (auto-encoding), or a span that is hidden from the encoder."""
    tokens: PositiveInt = 100_000_000
    """The size of the data, which training goes through as often as it needs."""
    row_length: Annotated[int, Field(ge=1, lt=POSITIONS)] = 128
    """The ids in an artificial row."""
    zipf_exponent: PositiveFloat = 1
    """The k-th id is drawn in proportion to 1 / k to this power."""
    mask_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """How much of a row MASS hides."""

    @property
    def sides(self) -> list[str]:
        """Those whose real text is used."""
        return [side for side in ("source", "target") if self.data in (side, "both")]


class NmtPretrainJob(NmtPretrainSettings, OutputJob):
    vocabulary: Input = None
    """A folder from `llmmt nmt vocabulary`. Only unigram needs one: random and zipf take just its
    size, and real text can learn its own."""
    source_text: Input = None
    """Text in the source language, one sentence a line."""
    target_text: Input = None
    """Text in the target language, one sentence a line."""
    encoding: Encoding = "utf-8"
    """The text encoding of both."""

    @model_validator(mode="after")
    def _has_its_inputs(self) -> Self:
        for name in ["vocabulary"] if self.data == "unigram" else self.texts():
            if not getattr(self, name):
                raise ValueError(f"{self.data} data needs --{name.replace('_', '-')}")
        if (self.source_text or self.target_text) and "data" not in self.model_fields_set:
            raise ValueError("say which text to pretrain on: --data source, target or both")
        return self

    def texts(self) -> dict[str, Path]:
        return {f"{side}_text": getattr(self, f"{side}_text") for side in self.sides}

    def output(self) -> Output:
        inputs = {name: [path] for name, path in self.texts().items()}
        if self.vocabulary:
            inputs["vocabulary"] = JointVocabulary.files(self.vocabulary)
        return Output("nmt pretrain", self, inputs, precious=True, resumable=True)


@stage(NmtPretrainJob)
def nmt_pretrain(job: NmtPretrainJob) -> Manifest:
    """Pretrain a Transformer, for `llmmt nmt train --pretrained`."""
    job.check()
    output = job.output()
    if finished := output.finished():
        return finished
    team = join_team()
    with team.writing(output) as draft:
        if texts := [Text(path, job.encoding) for path in job.texts().values()]:
            vocabulary, folder = job.vocabulary or job.vocabulary_size, draft.work / "text"
            text = team.on_main(
                lambda: tokenize_texts(texts, vocabulary, job.tokens, job.max_length, folder)
            )
            material = text_material(folder, text.counts)
            draft.manifest.results["too_long"] = text.too_long
        else:
            material = artificial_material(_chances(job), job.row_length, job.tokens, job.seed)
        draft.manifest.results["rows_an_epoch"] = len(material.train)
        draft.manifest.results["tokens_an_epoch"] = int(material.counts.sum())

        from llmmt.stages.nmt_run import Teaching, fresh_model

        shape, mean = job.architecture(), material.mean_length
        settings = job.for_loop(shape, len(material.train), mean, job.objective == "mass", 0.1)
        Teaching(
            course=_course(job, material, material.train),
            dev=_course(job, material, material.dev),
            mean_length=mean + 1,
            longest=material.longest + 1,
            smoothing=job.label_smoothing,
            save_tokens=partial(write_frequencies, counts=material.counts),
        ).run(fresh_model(shape, len(material.counts), settings), settings, team, draft)
    return draft.manifest


def _chances(job: NmtPretrainJob) -> Floats:
    size = job.vocabulary_size
    if job.vocabulary:
        counts = read_frequencies(job.vocabulary)
        if job.data == "unigram":
            return chances_of(counts)
        size = len(counts)
    return id_chances("zipf" if job.data == "zipf" else "random", size, job.zipf_exponent)


def _course(job: NmtPretrainJob, material: Material, rows: Rows) -> Course:
    if job.objective == "ae":
        return AutoEncoding(rows)
    return Mass(rows, job.mask_share, len(material.counts), job.seed)
