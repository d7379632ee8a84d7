"""The settings of alignment."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from llmmt.corpus.languages import Directions, Langs
from llmmt.corpus.pairs import Corpus
from llmmt.metrics.rewards import RewardSettings
from llmmt.metrics.scorer import MetricName
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Output
from llmmt.stages.llm.align.corpora import SourceText, ThreeColumns, Triples
from llmmt.stages.llm.methods import Method
from llmmt.stages.llm.tuning import Directed, TuningJob, TuningSettings
from llmmt.tokens.prompts import Prompts
from llmmt.train.settings import Fraction, ScheduleName

AlignMethod = Literal["grpo", "cpo", "dpo"]
_RATES = {"lora": 1e-5, "qlora": 1e-5, "full": 1e-6}
_PREFERENCE_BETA = 0.1


class SamplingSettings(RewardSettings, title="Sampling and KL penalty"):
    """What decides alignment's memory, besides its method."""

    samples: Annotated[int, Field(ge=2)] = 8
    """Translations to sample for each source: GRPO's group, or the candidates to rank."""
    beta: NonNegativeFloat | None = None
    """For grpo the weight of the KL penalty, by default 0. For cpo and dpo the scale of the
    margin, by default 0.1."""


class AlignSettings(TuningSettings, SamplingSettings, title="Alignment"):
    method: AlignMethod = "grpo"  # type: ignore[assignment]
    """grpo samples from the model as it learns. cpo and dpo learn from triples: yours, or the best
    and the worst of the starting model's samples and the reference."""
    tune: Method = "lora"
    """lora trains an adapter, qlora an adapter on 4-bit weights, and full every weight."""
    temperature: PositiveFloat = 1.0
    """The temperature of sampling."""
    sft_weight: NonNegativeFloat | None = None
    """For cpo and dpo, the weight of the chosen translation's cross-entropy. By default 1 for cpo,
    and 0 for dpo."""
    rank_reference: bool = True
    """For cpo and dpo, rank the reference with the samples."""
    triples: ThreeColumns | None = None
    """The columns or keys of the source, the chosen and the rejected translation, as in 1,2,3.
    Those named source, chosen and rejected are found without it."""
    select: Literal["reward", "last"] | MetricName = "reward"
    """Which model is the result: the last, or the best on the dev sample by the reward or a
    metric. The starting model is a candidate."""
    dev_sample: PositiveInt = 500
    batch_size: PositiveInt = 32
    """Sources in one update, over all devices."""
    learning_rate: PositiveFloat | None = None  # type: ignore[assignment]
    """The peak learning rate. By default 1e-5 for an adapter, and 1e-6 for full."""
    schedule: ScheduleName = "wsd"
    warmup: NonNegativeFloat = 0.03
    weight_decay: NonNegativeFloat = 0
    lora_dropout: Fraction = 0
    dropout: Fraction | None = None
    """Train with dropout, at this rate. By default the model's own is switched off."""

    @property
    def tuning(self) -> str:
        return self.tune

    @property
    def effective_beta(self) -> float:
        usual = 0.0 if self.method == "grpo" else _PREFERENCE_BETA
        return usual if self.beta is None else self.beta

    @property
    def effective_sft_weight(self) -> float:
        return float(self.method == "cpo") if self.sft_weight is None else self.sft_weight

    def check(self) -> None:
        super().check()
        RewardSettings.check(self)
        self.check_prompt_fields(self.prompts.values())
        if self.scoring:
            self.scoring.check()

    @model_validator(mode="before")
    @classmethod
    def _method_is_not_a_way_to_tune(cls, values: Any) -> Any:
        if isinstance(values, dict) and (method := str(values.get("method"))) in _RATES:
            raise ValueError(f"method: choose grpo, cpo or dpo, and give {method} as --tune")
        return values

    @model_validator(mode="after")
    def _suit_the_method(self) -> Self:
        if self.method == "grpo" and self.sft_weight:
            raise ValueError("sft_weight: grpo has no chosen translations. Use cpo or dpo")
        if self.method != "grpo" and self.beta == 0:
            raise ValueError(f"beta: {self.method} learns no preference at 0. Try 0.1")
        # Set past pydantic, so that it still counts as unset if `tune` is changed later.
        vars(self)["learning_rate"] = self.learning_rate or _RATES[self.tune]
        return self


class AlignJob(AlignSettings, TuningJob):
    directions: Directions = ()
    """The directions to learn from pairs, as in en-ja. By default those of the two that the model
    was fine-tuned for. Triples and source text teach only --langs."""

    @property
    def main_directions(self) -> tuple[Langs, ...]:
        if type(self._reread(self.open_corpus(), is_main=True)) is not Corpus:
            if self.langs.reversed in self.directions:
                raise LlmmtError(
                    f"{self.open_corpus()} holds triples or source text, which teach only "
                    f"{self.langs}. Leave --directions out, and give other directions with --also."
                )
            return (self.langs,)
        own = Prompts.load(ModelFolder(self.model).path)
        both = (self.langs, self.langs.reversed)
        known = tuple(langs for langs in both if own and langs.closest(own.directions))
        return self.directions or known or (self.langs,)

    def corpora(self, dev: bool = False) -> Directed:
        """Each corpus as pairs, as `Triples` or as `SourceText`, whichever it holds."""
        found: Directed = []
        for number, (corpus, directions) in enumerate(super().corpora(dev)):
            corpus = self._reread(corpus, is_main=not (dev or number))
            if isinstance(corpus, SourceText) and corpus.langs not in directions:
                raise LlmmtError(
                    f"{corpus} is source text for {corpus.langs}, which is not trained. Give "
                    f"--langs {directions[0]}, and text in {directions[0].source}."
                )
            found.append(
                (corpus, (corpus.langs,) if isinstance(corpus, SourceText) else directions)
            )
        return found

    def check_corpora(self) -> None:
        """Refuse an unreadable corpus, or one that lacks the references that the reward needs."""
        for corpus, _ in self.corpora() + self.corpora(dev=True):
            if isinstance(corpus, SourceText) and self.needs_references:
                raise LlmmtError(
                    f"{corpus} is source text alone, and the reward needs references. Give pairs, "
                    "or use --reward qe."
                )
            try:
                corpus.sample()
            except LlmmtError as error:
                hint = " If it holds triples, name their columns, as in --triples 1,2,3."
                raise LlmmtError(f"{error}{hint * (self.method != 'grpo')}") from None

    def output(self) -> Output:
        model = ModelFolder(self.model)
        inputs = self.input_files(model) | self.reward_inputs()
        if self.chat_template and model.tokenizer.chat_template_files:
            inputs["the chat template"] = model.tokenizer.chat_template_files
        return Output("align", self, inputs, precious=True, resumable=True)

    def _reread(self, corpus: Corpus, is_main: bool) -> Corpus:
        if self.triples and is_main:
            return Triples.of(corpus, self.triples)
        if self.triples:
            with suppress(LlmmtError):  # a dev set, for one, may be plain pairs
                return Triples.of(corpus, self.triples)
        return SourceText.found_in(corpus) or Triples.found_in(corpus) or corpus
