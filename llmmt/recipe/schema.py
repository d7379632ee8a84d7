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

from llmmt.corpus.languages import Directions, Langs, LangsField
from llmmt.corpus.overlap import OverlapPolicy
from llmmt.corpus.spec import CorpusFiles
from llmmt.decode.server.address import ServerUrl
from llmmt.models.folders import ModelName
from llmmt.runtime.errors import suggestion
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Settings, as_list, split_commas
from llmmt.stages.data.filter import FilterSettings
from llmmt.stages.data.gather import Part
from llmmt.stages.data.pack import PackSettings
from llmmt.stages.data.synthesize.settings import SynthesizeSettings
from llmmt.stages.evaluate.stage import EvaluateSettings
from llmmt.stages.evaluate.suite import Suite
from llmmt.stages.llm.align.corpora import ThreeColumns
from llmmt.stages.llm.align.settings import AlignSettings
from llmmt.stages.llm.extend import ExtendSettings
from llmmt.stages.llm.pretrain import PretrainSettings
from llmmt.stages.llm.scratch import ScratchSettings
from llmmt.stages.llm.sft.settings import SftSettings
from llmmt.stages.llm.tuning import Direction
from llmmt.stages.nmt.pretrain import NmtPretrainSettings
from llmmt.stages.nmt.train import NmtTrainSettings
from llmmt.stages.nmt.vocabulary import NmtVocabularySettings
from llmmt.stages.table import STAGES
from llmmt.stages.translate.settings import TranslateSettings
from llmmt.train.planning.cards import CardName

KEPT = "kept"
"""As a corpus's name: the training pairs, after filtering."""
Files = Annotated[list[Path], BeforeValidator(as_list)]
Seeded = Literal[
    "scratch", "scratch_pretrain", "pack", "pretrain", "sft", "align",
    "nmt_pretrain", "nmt_train", "synthesize",
]  # fmt: skip


class Item(Part):
    corpus: CorpusFiles = []
    langs: LangsField | None = None
    """Its languages, in the order of its files or columns. By default the recipe's."""
    weight: PositiveFloat = 1
    """For `train`: how many times an epoch goes through it."""
    directions: Directions = ()
    """For fine-tuning, alignment and synthetic pairs: the directions that it serves. By default
    both, but only `langs` unless it holds real pairs."""
    teacher: str | None = None
    """The system that makes synthetic pairs of `text`, or of one side of `corpus`."""
    text: Files = []
    """Monolingual text for the teacher to translate, or as the sources of `align`."""
    back: bool = False
    """The text is the target of `langs`, and the teacher back-translates it."""
    triples: bool | ThreeColumns = False
    """For `align`: true if `corpus` holds preference triples, or their three columns."""

    @model_validator(mode="after")
    def _names_pairs_or_how_to_make_them(self) -> Self:
        if bool(self.corpus) == bool(self.text):
            raise ValueError("name a `corpus`, or `text` and its `teacher`, but not both")
        if self.back and not self.teacher:
            raise ValueError("back: name the `teacher`, the system that back-translates the text")
        if self.triples and (self.text or self.teacher):
            raise ValueError("triples are read from a `corpus`, with no `text` or `teacher`")
        if self.is_unpaired and (self.sample or self.directions or len(self.text) > 1):
            raise ValueError(
                "triples, or text with no `teacher`, are one whole file that serves its `langs`"
            )
        return self

    @property
    def is_unpaired(self) -> bool:
        """Whether it is triples or source text, which only alignment reads."""
        return bool(self.triples or (self.text and not self.teacher))

    @property
    def is_kept(self) -> bool:
        return self.corpus == [Path(KEPT)]

    def trains(self, langs: Langs) -> bool:
        """Whether, as an item of `train`, it serves this direction."""
        both = self.langs in (langs, langs.reversed)
        return both and (not self.teacher or langs in self.directions)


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
    align: Items = []
    """The pairs, triples or source text to align on. By default those of `sft`."""
    align_dev: Items = []
    """For choosing the aligned model. By default `sft_dev`."""
    text: Items = []
    """Pairs whose sides are a Transformer's monolingual text. Those in `train` are left out."""
    replay: Files = []
    """Monolingual text to mix into pretraining."""
    mono_dev: Files = []
    """Held-out monolingual text, for the loss before and after pretraining."""

    @model_validator(mode="after")
    def _items_suit_their_roles(self) -> Self:
        for role in ("train", "dev", "sft", "sft_dev", "align_dev", "text"):
            if any(item.is_unpaired for item in getattr(self, role)):
                raise ValueError(f"{role} takes pairs, so no triples. Text needs a `teacher`")
        for role in ("dev", "sft_dev", "align_dev", "text"):
            if any(item.teacher for item in getattr(self, role)):
                raise ValueError(f"{role} takes real pairs, so it cannot have a `teacher`")
        return self

    def role_for(self, role: str) -> str:
        """`role`, unless it is empty and another stands in for it."""
        return role if getattr(self, role) else role.replace("align", "sft")


class System(Settings):
    """At the top of a recipe these are defaults; under `systems`, one system's differences."""

    kind: Literal["llm", "transformer", "given"] = "llm"
    """A language model to train, a Transformer to train, or something made elsewhere."""
    given: ModelName | dict[Direction, ModelName] | None = None
    """A model or a folder of outputs, or one for each direction."""
    server: ServerUrl | None = None
    """An OpenAI-compatible server's URL. `given` is then the name that it knows the model by."""
    model_folder: ModelName | None = None
    """With a server: the model's folder or hub name, whose own prompts are then sent."""
    data: Data = Data()
    synthesize: SynthesizeSettings = SynthesizeSettings()
    """How teachers translate this system's monolingual text."""
    overlap: OverlapPolicy = "remove"
    """What to do with training pairs that share a side with a test set or that stage's dev set."""
    directions: Directions = ()
    """The directions to train for. By default both."""
    one_model_a_direction: bool = False
    """Fine-tune a model for each direction, rather than one for all."""
    model: ModelName | None = None
    """The base model."""
    start_from: str | None = None
    """Another system, whose model this one fine-tunes further. Stages before `sft` do not run."""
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
    align: AlignSettings | None = None
    """Optimise the fine-tuned model for a reward."""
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
    reseed: Annotated[tuple[Seeded, ...], BeforeValidator(split_commas)] = (
        "sft",
        "align",
        "nmt_train",
    )
    """The stages that `seeds` apply to. Earlier ones are run once and shared."""

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        if self.kind == "given" and not self.given:
            raise ValueError("given: name the model or the outputs")
        if self.start_from and self.kind != "llm":
            raise ValueError("start_from: only a system of the kind llm can start from another")
        has_base = self.kind == "llm" and not self.start_from
        if has_base and bool(self.model) == bool(self.scratch):
            raise ValueError("name a base `model`, or set `scratch` to make one, but not both")
        if (self.pretrains or self.kind == "transformer") and not self.data.train:
            raise ValueError("data.train: name the training corpus, as in data.train=corpus.tsv")
        if self.kind == "llm" and self.sft and not self.data.sft:
            raise ValueError("data.sft: name the pairs to fine-tune on, or set sft to null")
        if self.kind == "llm" and self.align and not (self.data.align or self.data.sft):
            raise ValueError("data.align: name the pairs, triples or text to align on")
        if self.align and self.align.triples:
            raise ValueError("align.triples: give the columns as `triples`, in data.align's item")
        has_snapshots = has_base and self.pretrain and self.pretrain.snapshot_every
        if self.quality_curve and not has_snapshots:
            raise ValueError("quality_curve: set pretrain.snapshot_every, as in 500")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: one is given twice")
        return self

    @model_validator(mode="after")
    def _only_a_given_system_is_served(self) -> Self:
        if self.synthesize.server:
            raise ValueError("synthesize.server: set `server` on the teacher, a `given` system")
        if self.url and self.kind != "given":
            raise ValueError("server: a model that the run trains is on no server. Use kind: given")
        if self.model_folder and not self.url:
            raise ValueError("model_folder is for a model on a `server`. Name that, or drop this")
        return self

    @property
    def pretrains(self) -> bool:
        """Whether it is a language model with a stage that reads `data.train`."""
        has_stage = self.pretrain or self.scratch or self.extend
        return bool(self.kind == "llm" and not self.start_from and has_stage)

    @property
    def url(self) -> str | None:
        """That of its server, which `translate` may name too."""
        return self.server or (self.translate.server if self.translate else None)

    @property
    def needs(self) -> list[str]:
        """The systems that it starts from or learns from."""
        stages = [x for x in ("sft", "align") if self.kind == "llm" and getattr(self, x)]
        items = [item for x in stages for item in getattr(self.data, self.data.role_for(x))]
        if self.kind == "transformer" or self.pretrains or any(item.is_kept for item in items):
            items = self.data.train + items
        return list(filter(None, [self.start_from, *(item.teacher for item in items)]))

    def is_for(self, langs: Langs) -> bool:
        return not self.directions or langs.closest(self.directions) is not None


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

    @model_validator(mode="after")
    def _a_server_belongs_to_a_system(self) -> Self:
        if self.evaluate.server:
            raise ValueError("evaluate.server: set `server` on the `given` system that it serves")
        return self
