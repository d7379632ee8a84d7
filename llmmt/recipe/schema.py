"""What a recipe may say. Each stage's section is that stage's own settings."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from llmmt.corpus.languages import Directions, LangsField
from llmmt.corpus.overlap import OverlapPolicy
from llmmt.models.folders import ModelName
from llmmt.runtime.errors import suggestion
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Settings, as_list, split_commas
from llmmt.stages.data.filter import FilterSettings
from llmmt.stages.data.gather import Part
from llmmt.stages.data.pack import PackSettings
from llmmt.stages.evaluate.stage import EvaluateSettings
from llmmt.stages.evaluate.suite import Suite
from llmmt.stages.llm.extend import ExtendSettings
from llmmt.stages.llm.pretrain import PretrainSettings
from llmmt.stages.llm.scratch import ScratchSettings
from llmmt.stages.llm.sft.settings import Direction, SftSettings
from llmmt.stages.nmt.pretrain import NmtPretrainSettings
from llmmt.stages.nmt.train import NmtTrainSettings
from llmmt.stages.nmt.vocabulary import NmtVocabularySettings
from llmmt.stages.table import STAGES
from llmmt.stages.translate.stage import TranslateSettings
from llmmt.train.planning.cards import CardName

KEPT = "kept"
"""As a corpus's name: the training pairs, after filtering."""
Files = Annotated[list[Path], BeforeValidator(as_list)]
Seeded = Literal[
    "scratch", "scratch_pretrain", "pack", "pretrain", "sft", "nmt_pretrain", "nmt_train"
]


class Item(Part):
    langs: LangsField | None = None
    """Its languages, in the order of its files or columns. By default the recipe's."""
    weight: PositiveFloat = 1
    """For `train`: how many times an epoch goes through it."""
    directions: Directions = ()
    """For `sft` and `sft_dev`: the directions that it serves. By default both."""

    @property
    def is_kept(self) -> bool:
        return self.corpus == [Path(KEPT)]


def _one_or_several(value: Any) -> Any:
    """A list of bare names is one corpus of aligned files; a list of mappings is several."""
    several = isinstance(value, list) and all(isinstance(x, dict | list | Item) for x in value)
    return value if several else [] if value is None else [value]


Items = Annotated[list[Item], BeforeValidator(_one_or_several)]


def _stages_that_take(field: str) -> BeforeValidator:
    """Checks the keys of a mapping from stages' names to their settings."""

    def check(value: Any) -> Any:
        for name in value if isinstance(value, dict) else ():
            if name not in STAGES:
                raise ValueError(f"there is no stage {name!r}. {suggestion(name, STAGES)}")
            job_type = STAGES[name].load().job_type
            if not issubclass(job_type, OutputJob) or field not in job_type.model_fields:
                raise ValueError(f"{name} does not make an output from a {field}")
        return {} if value is None else value

    return BeforeValidator(check)


StageSettings = dict[str, dict[str, Any] | None]
"""Stages by their names in the table, each with its settings. null leaves one out."""


class Data(Settings):
    train: Items = []
    """The corpora to filter and pretrain on, or to train a Transformer on."""
    dev: Items = []
    """For the dev loss of those."""
    sft: Items = []
    """The pairs to fine-tune on."""
    sft_dev: Items = []
    """For choosing the fine-tuned model."""
    text: Items = []
    """Pairs whose sides are a Transformer's monolingual text. Those in `train` are left out."""
    replay: Files = []
    """Monolingual text to mix into pretraining."""
    mono_dev: Files = []
    """Held-out monolingual text, for the loss before and after pretraining."""


class System(Settings):
    """At the top of a recipe these are defaults; under `systems`, one system's differences."""

    kind: Literal["llm", "transformer", "given"] = "llm"
    """A language model to train, a Transformer to train, or something made elsewhere."""
    given: ModelName | dict[Direction, ModelName] | None = None
    """A model or a folder of outputs, or one for each direction."""
    data: Data = Data()
    overlap: OverlapPolicy = "remove"
    """What to do with training pairs that share a side with a test set or that stage's dev set."""
    directions: Directions = ()
    """The directions to train for. By default both."""
    one_model_a_direction: bool = False
    """Fine-tune a model for each direction, rather than one for all."""
    model: ModelName | None = None
    """The base model."""
    scratch: ScratchSettings | None = None
    """Make a small base model instead."""
    scratch_pretrain: PretrainSettings | None = None
    """Pretrain that on the training pairs as monolingual text, before anything else."""
    extend: ExtendSettings | None = None
    """Add tokens from the training corpus to the base model's vocabulary."""
    filter: FilterSettings | None = FilterSettings()
    pack: PackSettings = PackSettings()
    pretrain: PretrainSettings | None = PretrainSettings()
    sft: SftSettings | None = SftSettings()
    nmt_vocabulary: NmtVocabularySettings = NmtVocabularySettings()
    nmt_pretrain: NmtPretrainSettings | None = None
    nmt_train: NmtTrainSettings = NmtTrainSettings()
    prepare: Annotated[StageSettings, _stages_that_take("corpus")] = {}
    """Any stages from pairs to pairs, run in order on each training corpus before the filter."""
    finish: Annotated[StageSettings, _stages_that_take("model")] = {}
    """Any stages from a model to a model, run in order on the result, as in export: {}."""
    translate: TranslateSettings | None = None
    """Its own way of translating, in place of the one under `evaluate`."""
    quality_curve: bool = False
    """Fine-tune and score each snapshot of pretraining too, and plot quality against tokens."""
    seeds: list[NonNegativeInt] = []
    """Run once with each, and report the mean and the spread."""
    reseed: Annotated[tuple[Seeded, ...], BeforeValidator(split_commas)] = ("sft", "nmt_train")
    """The stages that `seeds` apply to. Earlier ones are run once and shared."""

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        if self.kind == "given" and not self.given:
            raise ValueError("given: name the model or the outputs")
        if self.kind == "llm" and bool(self.model) == bool(self.scratch):
            raise ValueError("name a base `model`, or set `scratch` to make one, but not both")
        pretrains = self.kind == "llm" and (self.pretrain or self.scratch or self.extend)
        if (pretrains or self.kind == "transformer") and not self.data.train:
            raise ValueError("data.train: name the training corpus, as in data.train=corpus.tsv")
        if self.kind == "llm" and self.sft and not self.data.sft:
            raise ValueError("data.sft: name the pairs to fine-tune on, or set sft to null")
        has_snapshots = self.kind == "llm" and self.pretrain and self.pretrain.snapshot_every
        if self.quality_curve and not has_snapshots:
            raise ValueError("quality_curve: set pretrain.snapshot_every, as in 500")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: one is given twice")
        return self


class Recipe(Settings):
    """The settings of the whole run."""

    langs: LangsField
    root: Path = Path()
    """Where relative paths of data and tests start. By default the working directory."""
    generated_corpus: bool = False
    """Write the toy English-Japanese corpus into the run's folder, and take that as the root."""
    tests: Suite
    """A suite's name or file, or a mapping of names to test sets."""
    baseline: str | None = None
    """The system that every other is tested against."""
    evaluate: EvaluateSettings = EvaluateSettings()
    samples: NonNegativeInt = 0
    """How many translations of each direction to print."""
    gpus: PositiveInt = 1
    """With more than one, filtering and training run under the deepspeed launcher."""
    card: CardName | None = None
    """The kind of GPU to plan for under a `launcher`, or in --dry-run on a machine with none."""
    launcher: str | None = None
    """Another launcher, up to the module's name: `deepspeed --hostfile hosts --module`."""
    systems: Annotated[dict[str, System], Field(min_length=1)]
