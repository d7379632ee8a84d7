"""The settings that fine-tuning and alignment share: prompts, corpora by direction, dev sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self, get_args

from pydantic import BeforeValidator, PositiveInt, model_validator

from llmmt.corpus.languages import Directions, Langs
from llmmt.corpus.overlap import OverlapPolicy
from llmmt.corpus.pairs import Corpus
from llmmt.corpus.spec import CorpusFile, CorpusFiles, CorpusInput
from llmmt.metrics.scorer import MetricName, ScoreSettings
from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.settings import Role, split_assignments, split_commas
from llmmt.stages.llm.methods import LoraSettings
from llmmt.tokens.prompts import ChatSettings, Prompts, Template, untrained_prompts
from llmmt.train.settings import Fraction, TrainSettings

Direction = Annotated[str, BeforeValidator(lambda text: str(Langs.parse(str(text))))]
FilesByDirection = Annotated[
    dict[Direction, CorpusFile], BeforeValidator(split_assignments), Role.INPUT
]
Directed = list[tuple[Corpus, tuple[Langs, ...]]]
"""Corpora, each with the directions that it serves."""


class TuningSettings(TrainSettings, LoraSettings, ChatSettings, title="Prompts and dev set"):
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

    @property
    def scoring(self) -> ScoreSettings | None:
        """The dev sample's metrics. A subclass has `select`, and the models of the metrics."""
        values = self.model_dump(include={"select", "comet_model", "qe_model"})
        chosen_by = {values.pop("select")} & set(get_args(MetricName))
        metrics = tuple(dict.fromkeys([*self.dev_metrics, *chosen_by]))
        return (
            ScoreSettings.parse(values | {"metrics": metrics, "resamples": 100})
            if metrics
            else None
        )

    def token_limit(self, model: ModelFolder) -> int:
        return min(self.max_length, model.max_length or self.max_length)


class TuningJob(TuningSettings, CorpusInput, OutputJob):
    model: ModelName
    """The model to start from: its folder or hub name."""
    directions: Directions = ()
    """The directions to learn from the corpus, as in en-ja. By default both."""
    dev: CorpusFiles | None = None
    """A dev corpus, read as the main one is. By default a twentieth of the pairs, up to 1,000, is
    held out."""
    also: FilesByDirection = {}
    """More corpora, each for one direction, as in ja-en=FILE de-en=FILE."""
    also_dev: FilesByDirection = {}
    """More dev corpora, in the same form."""

    @model_validator(mode="after")
    def _directions_are_known(self) -> Self:
        both = (self.langs, self.langs.reversed)
        if strange := set(self.directions) - set(both):
            raise ValueError(f"a corpus of {self.langs} cannot teach {strange.pop()}")
        trained = {*map(str, self.directions or both), *self.also}
        if unused := (self.prompts.keys() | self.also_dev.keys()) - trained:
            raise ValueError(f"{unused.pop()} has a prompt or a dev set, but is not trained")
        return self

    @property
    def main_directions(self) -> tuple[Langs, ...]:
        return self.directions or (self.langs, self.langs.reversed)

    @property
    def trained_directions(self) -> list[Langs]:
        return [*self.main_directions, *map(Langs.parse, self.also)]

    def corpora(self, dev: bool = False) -> Directed:
        """The training corpora, or the dev corpora."""
        found: Directed = [
            (corpus, (langs,)) for langs, corpus in self._open(self.also_dev if dev else self.also)
        ]
        if dev and not self.dev:
            return found
        main = self.open_other(self.dev, self.langs) if dev and self.dev else self.open_corpus()
        return [(main, self.main_directions), *found]

    def input_files(self, model: ModelFolder) -> dict[str, Sequence[Path]]:
        inputs = {"model": model.files, "corpus": self.open_corpus().files}
        if self.dev:
            inputs["dev"] = self.open_other(self.dev, self.langs).files
        for name, files in (("also", self.also), ("also_dev", self.also_dev)):
            inputs |= {f"{name} {langs}": corpus.files for langs, corpus in self._open(files)}
        return inputs

    def new_prompts(self, model: ModelFolder) -> Prompts:
        """A fine-tuned model keeps its format and its directions, and gains the job's."""
        prompts = Prompts.load(model.path) or untrained_prompts(
            model.tokenizer, declared_end_tokens(model), self.chat_template
        )
        prompts.start_token &= self.start_token
        wanted = {langs: self.prompts.get(str(langs)) for langs in self.trained_directions}
        return prompts.extended(model.tokenizer, wanted, self.system_prompt)

    def _open(self, files: FilesByDirection) -> list[tuple[Langs, Corpus]]:
        named = zip(map(Langs.parse, files), files.values(), strict=True)
        return [(langs, self.open_other([file], langs)) for langs, file in named]
