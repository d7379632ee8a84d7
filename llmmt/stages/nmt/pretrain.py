"""`llmmt nmt pretrain`: auto-encoding or MASS, on artificial rows or on monolingual text."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from llmmt.corpus.spec import Encoding
from llmmt.models.seq2seq.architecture import POSITIONS
from llmmt.runtime.distributed import process_group
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Role, stage
from llmmt.stages.nmt.rows import DataSplit, Text, artificial_split, text_split, tokenize_texts
from llmmt.stages.nmt.settings import Defaults, TransformerSettings
from llmmt.tokens.seq2seq.artificial import Floats, chances_of, id_chances
from llmmt.tokens.seq2seq.datasets import AutoEncodingDataset, MassDataset, Rows, Seq2SeqDataset
from llmmt.tokens.seq2seq.vocabulary import JointVocabulary, read_frequencies, write_frequencies

# An input that is in use counts by its contents. One that is not must not make the model stale.
Input = Annotated[Path | None, Role.INPUT]
_COPYING_LOSS = 0.25  # with label smoothing of 0.1, a perfect copy still costs 0.105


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
        """The sides whose real text is used."""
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
    group = process_group()
    with group.writing(output) as draft:
        if texts := [Text(path, job.encoding) for path in job.texts().values()]:
            vocabulary, folder = job.vocabulary or job.vocabulary_size, draft.work / "text"
            text = group.on_main(
                lambda: tokenize_texts(texts, vocabulary, job.tokens, job.max_length, folder)
            )
            split = text_split(folder, text.counts)
            draft.manifest.results["too_long"] = text.too_long
        else:
            split = artificial_split(_chances(job), job.row_length, job.tokens, job.seed)
        draft.manifest.results["rows_an_epoch"] = len(split.train)
        draft.manifest.results["tokens_an_epoch"] = int(split.counts.sum())

        from llmmt.stages.nmt.trainer import Seq2SeqTrainer, fresh_model

        shape, mean = job.architecture(), split.mean_length
        usual = Defaults.from_scratch(shape, job.objective == "mass", dropout=0.1)
        settings = job.for_loop(usual, len(split.train), mean)
        Seq2SeqTrainer(
            dataset=_dataset(job, split, split.train),
            dev=_dataset(job, split, split.dev),
            mean_length=mean + 1,
            longest=split.longest + 1,
            smoothing=job.label_smoothing,
            save_tokens=partial(write_frequencies, counts=split.counts),
        ).run(fresh_model(shape, len(split.counts), settings), settings, group, draft)
        if (loss := draft.manifest.results.get("dev_loss")) is not None:
            draft.manifest.results["learnt_its_task"] = _has_learnt(job, split, loss)
    return draft.manifest


def _has_learnt(job: NmtPretrainJob, split: DataSplit, dev_loss: float) -> bool:
    """Says so if it has not: a model that is still guessing gives fine-tuning little."""
    from scipy.special import entr

    guessing = float(entr(split.counts / split.counts.sum()).sum())
    if job.objective == "ae":
        goal, task = _COPYING_LOSS, "copy a row"
    elif job.sides:
        goal, task = 0.9 * guessing, "use the context of a hidden span"
    else:  # artificial ids are independent, so their frequencies are nearly all there is to learn
        goal, task = 1.05 * guessing, "guess hidden ids by their frequency"
    if dev_loss > goal:
        say(
            f"nmt pretrain: the model has not learnt to {task}. Its dev loss is {dev_loss:.2f}, "
            f"and should be under {goal:.2f}. Raise --max-steps"
            + ("." if job.sides else ", or lower --row-length.")
        )
    return dev_loss <= goal


def _chances(job: NmtPretrainJob) -> Floats:
    size = job.vocabulary_size
    if job.vocabulary:
        counts = read_frequencies(job.vocabulary)
        if job.data == "unigram":
            return chances_of(counts)
        size = len(counts)
    return id_chances("zipf" if job.data == "zipf" else "random", size, job.zipf_exponent)


def _dataset(job: NmtPretrainJob, split: DataSplit, rows: Rows) -> Seq2SeqDataset:
    if job.objective == "ae":
        return AutoEncodingDataset(rows)
    return MassDataset(rows, job.mask_share, len(split.counts), job.seed)
