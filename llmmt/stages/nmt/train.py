"""`llmmt nmt train`: an encoder-decoder, from scratch, from a pretrained one, or fine-tuned."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, PositiveInt, model_validator

from llmmt.corpus.pairs import Corpus
from llmmt.corpus.spec import CorpusFiles, CorpusInput
from llmmt.models.folders import CONFIG, ModelFolder, ModelName
from llmmt.models.seq2seq.architecture import COMPONENTS, Architecture, Component
from llmmt.runtime.distributed import ProcessGroup, process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.outputs import Draft, Output, OutputJob
from llmmt.runtime.settings import split_commas, stage
from llmmt.stages.nmt.finetune import ModelVocabulary, load_for_training, own_dropout
from llmmt.stages.nmt.pairs import Vocabulary, open_pairs, prepare_pairs
from llmmt.stages.nmt.settings import Defaults, TransformerSettings
from llmmt.tokens.seq2seq.vocabulary import FREQUENCIES, JointVocabulary, read_frequencies
from llmmt.train.settings import TrainSettings

_PRECISION_SAMPLE = 256  # sentences, of which a few show whether bf16 keeps the model's loss


def _component_names(value: Any) -> Any:
    return {"all": COMPONENTS, "none": (), "": ()}.get(str(value), split_commas(value))


Components = Annotated[
    tuple[Component, ...],
    BeforeValidator(_component_names),
    AfterValidator(lambda chosen: tuple(name for name in COMPONENTS if name in chosen)),
]


class NmtTrainSettings(TransformerSettings):
    model: ModelName | None = None
    """A trained encoder-decoder to fine-tune, such as OPUS-MT's. It keeps its size and tokens."""
    transfer: Components = COMPONENTS
    """The components to take from --pretrained, or none. The others start fresh."""
    freeze: Components = ()
    """The components that training leaves as they are."""
    patience: PositiveInt = 10
    """Stop after this many dev evaluations with no lower loss."""
    average: PositiveInt = 1
    """The result is the mean of this many of the best evaluated models."""

    @model_validator(mode="after")
    def _something_learns(self) -> Self:
        if self.freeze == COMPONENTS:
            raise ValueError("every component is frozen, so there is nothing to train")
        return self

    @model_validator(mode="after")
    def _a_model_decides_its_size(self) -> Self:
        names = ["size", *Architecture._fields, "vocabulary", "pretrained"]
        if self.model and (given := [name for name in names if getattr(self, name, None)]):
            raise ValueError(
                f"a model to fine-tune keeps its size and tokens. Leave {given[0]} out"
            )
        return self

    def require_shape(self, parents: Architecture, parent: str) -> None:
        if (wanted := self.architecture(parents)) != parents:
            raise LlmmtError(
                f"{parent} has {parents}, but training asks for {wanted}. Leave the size out."
            )


class NmtTrainJob(NmtTrainSettings, CorpusInput, OutputJob):
    dev: CorpusFiles | None = None
    """The dev corpus, read as the main one is. By default a twentieth of the pairs, up to 1000,
    is held out."""
    vocabulary: Path | None = None
    """A folder from `llmmt nmt vocabulary`. By default one is learnt from the training pairs."""
    pretrained: Path | None = None
    """A folder from `llmmt nmt pretrain`."""

    @model_validator(mode="after")
    def _has_a_model_to_transfer_from(self) -> Self:
        if not self.pretrained and self.transfer not in ((), COMPONENTS):
            raise ValueError("transfer needs a --pretrained model")
        return self

    def check(self) -> None:
        """A pretrained model decides the shape, and in a recipe it may not exist yet."""
        TrainSettings.check(self) if self.pretrained else super().check()
        if self.model:
            ModelVocabulary(ModelFolder(self.model), self.langs)

    def open_dev(self) -> Corpus | None:
        return self.open_other(self.dev, self.langs) if self.dev else None

    def output(self) -> Output:
        inputs = {"corpus": list(self.open_corpus().files)}
        if dev := self.open_dev():
            inputs["dev"] = list(dev.files)
        if self.model:
            inputs["model"] = ModelFolder(self.model).files
        if self.vocabulary:
            inputs["vocabulary"] = JointVocabulary.files(self.vocabulary)
        if self.pretrained:
            _pretraining(self.pretrained)
            names = CONFIG, FREQUENCIES, "model.safetensors"
            inputs["pretrained"] = [self.pretrained / name for name in names]
        return Output("nmt train", self, inputs, precious=True, resumable=True)


@stage(NmtTrainJob)
def nmt_train(job: NmtTrainJob) -> Manifest:
    """Train a Transformer to translate in one direction. The best on the dev set is the result."""
    job.check()
    corpus, dev, output = job.open_corpus(), job.open_dev(), job.output()
    shape = _architecture(job)
    if finished := output.finished():
        return finished
    group = process_group()
    with group.writing(output) as draft:
        vocabulary, folder = _given_vocabulary(job), draft.work / "pairs"
        positions = ModelFolder(job.model).max_length if job.model else None
        limit = min(job.max_length, positions - 2) if positions else job.max_length
        draft.manifest.results |= group.on_main(
            lambda: prepare_pairs(corpus, dev, vocabulary or job.vocabulary_size, limit, folder)
        )
        _train(job, shape, vocabulary or JointVocabulary.open(folder), folder, group, draft)
        group.on_main(lambda: _write_card(job, draft))
    return draft.manifest


def _write_card(job: NmtTrainJob, draft: Draft) -> None:
    from llmmt.convert.trained import write_card

    write_card(draft, job.model)


def _given_vocabulary(job: NmtTrainJob) -> Vocabulary | None:
    if job.model:
        return ModelVocabulary(ModelFolder(job.model), job.langs)
    return JointVocabulary.open(job.vocabulary) if job.vocabulary else None


def _pretraining(folder: Path) -> Manifest:
    manifest = Manifest.read(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    if not manifest or manifest.stage != "nmt pretrain":
        raise LlmmtError(f"{folder} is not a finished `llmmt nmt pretrain`. Check the path.")
    return manifest


def _architecture(job: NmtTrainJob) -> Architecture:
    if not job.pretrained:
        return job.architecture()
    parents = Architecture.of(ModelFolder(str(job.pretrained)).config)
    job.require_shape(parents, str(job.pretrained))
    return parents


def _defaults(job: NmtTrainJob, shape: Architecture) -> Defaults:
    if job.model:
        return Defaults.for_finetuning(own_dropout(ModelFolder(job.model)))
    mass = job.pretrained and _pretraining(job.pretrained).settings["objective"] == "mass"
    return Defaults.from_scratch(shape, bool(mass), dropout=0.3)


def _train(
    job: NmtTrainJob,
    shape: Architecture,
    vocabulary: Vocabulary,
    folder: Path,
    group: ProcessGroup,
    draft: Draft,
) -> None:
    import torch

    from llmmt.models.seq2seq.loading import load_seq2seq
    from llmmt.models.seq2seq.transfer import freeze, transfer
    from llmmt.stages.nmt.trainer import Seq2SeqTrainer, fresh_model
    from llmmt.train.precision import with_precision
    from llmmt.train.task import Selection

    pairs = open_pairs(folder / "train", vocabulary)
    sources, targets = pairs.sources.lengths + 1, pairs.targets.lengths + 1
    settings = job.for_loop(_defaults(job, shape), len(pairs), float(targets.mean()))
    if job.model:
        sample = pairs.sources.take(np.arange(min(len(pairs), _PRECISION_SAMPLE)))
        sample = sample.each_followed_by(list(pairs.framing.source_ending))
        rows = np.split(sample.ids, sample.starts()[1:])
        settings = with_precision(settings, ModelFolder(job.model), rows, group, draft)
        model = load_for_training(ModelFolder(job.model), settings.dropout or 0.0)
    else:
        model = fresh_model(shape, len(vocabulary), settings)
    if job.pretrained:
        parent = load_seq2seq(ModelFolder(str(job.pretrained)), torch.float32, model.device)
        counts = read_frequencies(job.pretrained), read_frequencies(folder)
        transfer(parent, model, job.transfer, counts)
        del parent
        if "embeddings" in job.transfer:
            draft.manifest.results["fresh_embeddings"] = max(0, len(counts[1]) - len(counts[0]))
    freeze(model, job.freeze)
    Seq2SeqTrainer(
        dataset=pairs,
        dev=open_pairs(folder / "dev", vocabulary) if (folder / "dev").exists() else None,
        mean_length=float(max(sources.mean(), targets.mean())),
        longest=int(max(sources.max(), targets.max())),
        smoothing=job.label_smoothing,
        save_tokens=partial(vocabulary.save, langs=job.langs),
        selection=Selection(count=job.average, patience=job.patience),
    ).run(model, settings, group, draft)
