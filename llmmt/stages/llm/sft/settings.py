"""The settings of fine-tuning. The defaults are Kondo et al.'s."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, model_validator

from llmmt.corpus.languages import Directions, Langs
from llmmt.corpus.overlap import OverlapPolicy
from llmmt.corpus.pairs import Corpus
from llmmt.corpus.spec import CorpusFile, CorpusFiles, CorpusInput
from llmmt.metrics.comet.folder import DEFAULT_COMET
from llmmt.metrics.scorer import MetricName, ScoreSettings
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.settings import Role, split_assignments, split_commas
from llmmt.stages.llm.methods import LoraSettings
from llmmt.tokens.prompts import ChatSettings, Template
from llmmt.train.engines.zero_config import read_zero_config
from llmmt.train.settings import Fraction, ScheduleName, TrainSettings

RATES = {"lora": 2e-4, "qlora": 2e-4, "full": 3e-5}
_CHAT_TEMPLATE = "the chat template"
Direction = Annotated[str, BeforeValidator(lambda text: str(Langs.parse(str(text))))]
FilesByDirection = Annotated[
    dict[Direction, CorpusFile], BeforeValidator(split_assignments), Role.INPUT
]


class SftSettings(TrainSettings, LoraSettings, ChatSettings, title="Fine-tuning"):
    batch_size: PositiveInt = 64
    epochs: PositiveFloat = 5
    learning_rate: PositiveFloat | None = None  # type: ignore[assignment]
    """The peak learning rate. By default 2e-4 for an adapter, and 3e-5 for full."""
    schedule: ScheduleName = "inverse-sqrt"
    beta2: Fraction = 0.999
    prompts: Annotated[dict[Direction, Template], BeforeValidator(split_assignments)] = {}
    """Prompts of your own, as in 'en-ja=English: {source}\\nJapanese:'. A chat model gets the
    words as the user's turn."""
    start_token: bool = True
    """Open each prompt with the start token, if the tokenizer does. A chat template decides this
    itself."""
    max_length: PositiveInt = 1024
    """Examples of more tokens are left out, and counted."""
    overlap: OverlapPolicy = "remove"
    """What to do with training pairs that share a side with the dev set."""
    dev_metrics: Annotated[tuple[MetricName, ...], BeforeValidator(split_commas)] = ()
    """Translate a dev sample at each evaluation, and log these metrics, as in bleu,chrf,comet."""
    dev_sample: PositiveInt = 200
    """The dev pairs to translate in each direction."""
    comet_model: str = DEFAULT_COMET
    """The COMET model for the dev sample."""
    select: Literal["loss", "last"] | MetricName = "loss"
    """Which evaluated update is the result: the last, or the best by the dev loss or a metric."""

    @property
    def scoring(self) -> ScoreSettings | None:
        chosen_by = () if self.select in ("loss", "last") else (self.select,)
        metrics = tuple(dict.fromkeys(self.dev_metrics + chosen_by))
        values = {"metrics": metrics, "comet_model": self.comet_model, "resamples": 100}
        return ScoreSettings.parse(values) if metrics else None

    def check(self) -> None:
        super().check()
        if not self.scoring:
            return
        self.scoring.check()
        if self.deepspeed and read_zero_config(self.deepspeed)["zero_optimization"]["stage"] == 3:
            raise LlmmtError("Under ZeRO-3 no rank holds the model to translate with. Use zero2.")

    @model_validator(mode="after")
    def _rate_follows_the_method(self) -> Self:
        # Set past pydantic, so that it still counts as unset if the method is changed later.
        vars(self)["learning_rate"] = self.learning_rate or RATES[self.method]
        return self


class SftJob(SftSettings, CorpusInput, OutputJob):
    model: ModelName
    """The model to fine-tune: its folder or hub name."""
    directions: Directions = ()
    """The directions to learn from the corpus, as in en-ja. By default both."""
    dev: CorpusFiles | None = None
    """A corpus for the dev loss, read as the main one is. By default a twentieth of the pairs, up
    to 1,000, is held out."""
    also: FilesByDirection = {}
    """More corpora, each for one direction, as in ja-en=FILE de-en=FILE."""
    also_dev: FilesByDirection = {}
    """More dev corpora, in the same form."""

    @model_validator(mode="after")
    def _directions_are_known(self) -> Self:
        if strange := set(self.directions) - {self.langs, self.langs.reversed}:
            raise ValueError(f"a corpus of {self.langs} cannot teach {strange.pop()}")
        trained = set(map(str, self.trained_directions))
        if unused := (self.prompts.keys() | self.also_dev.keys()) - trained:
            raise ValueError(f"{unused.pop()} has a prompt or a dev set, but is not trained")
        return self

    def check(self) -> None:
        super().check()
        # A run that llmmt 0.1 began may have kept such a field as text.
        if not self.out.exists() and not Output("sft", self, {}).work.exists():
            self.check_prompt_fields(self.prompts.values())

    @property
    def main_directions(self) -> tuple[Langs, ...]:
        return self.directions or (self.langs, self.langs.reversed)

    @property
    def trained_directions(self) -> list[Langs]:
        return [*self.main_directions, *map(Langs.parse, self.also)]

    def corpora(self, dev: bool = False) -> list[tuple[Corpus, tuple[Langs, ...]]]:
        """Each training or dev corpus, with the directions that it serves."""
        found: list[tuple[Corpus, tuple[Langs, ...]]] = [
            (corpus, (langs,)) for langs, corpus in self._open(self.also_dev if dev else self.also)
        ]
        if dev and not self.dev:
            return found
        main = self.open_other(self.dev, self.langs) if dev and self.dev else self.open_corpus()
        return [(main, self.main_directions), *found]

    def _open(self, files: FilesByDirection) -> list[tuple[Langs, Corpus]]:
        named = zip(map(Langs.parse, files), files.values(), strict=True)
        return [(langs, self.open_other([file], langs)) for langs, file in named]

    def output(self) -> Output:
        model = ModelFolder(self.model)
        inputs = {"model": model.files, "corpus": list(self.open_corpus().files)}
        if self.dev:
            inputs["dev"] = list(self.corpora(dev=True)[0][0].files)
        for name, files in (("also", self.also), ("also_dev", self.also_dev)):
            inputs |= {f"{name} {langs}": list(corpus.files) for langs, corpus in self._open(files)}
        output = Output("sft", self, inputs, precious=True, resumable=True)
        # llmmt 0.1 ignored chat templates, so its runs do not depend on them.
        records = filter(Path.exists, (output.manifest_path, output.work / MANIFEST))
        counted = all(_CHAT_TEMPLATE in Manifest.read(record).inputs for record in records)
        if self.chat_template and model.tokenizer.chat_template_files and counted:
            inputs[_CHAT_TEMPLATE] = model.tokenizer.chat_template_files
        return output
