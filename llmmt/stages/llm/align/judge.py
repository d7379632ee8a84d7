"""Alignment's dev evaluation: the quality of greedy translations, and the drift from the start."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import torch

from llmmt.decode.search import Search
from llmmt.metrics.rewards import Reward
from llmmt.metrics.scorer import Scorer
from llmmt.models.alignment.log_probs import CompletionLogProbs
from llmmt.models.alignment.losses import kl_estimate
from llmmt.models.alignment.twin import Twin
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.progress import progress, say
from llmmt.stages.llm.align.examples import Example
from llmmt.stages.llm.align.sampling import Sampler
from llmmt.stages.llm.dev_scores import Translated, dev_scores
from llmmt.tokens.trees import Completions
from llmmt.train.alignment.passes import Passes
from llmmt.train.task import DevScores

_MOSTLY = 0.9


class _Judged(NamedTuple):
    translated: Translated
    reward: float
    is_faulty: bool
    length: int
    divergence: float
    """Summed over the `sampled_tokens` of the starting model's sample."""
    sampled_tokens: int


@dataclass
class Judge:
    """Each rank takes its share of the examples. Make it before the weights change."""

    examples: Sequence[Example]
    sampler: Sampler
    reward: Reward
    scorer: Scorer | None
    twin: Twin
    passes: Passes
    group: ProcessGroup
    _samples: list[Completions] = field(init=False)
    _at_start: list[torch.Tensor] = field(init=False)

    def __post_init__(self) -> None:
        """Keep a sample of the starting model for each example. The KL then needs no copy of it."""
        self._mine = self.examples[self.group.rank :: self.group.size]

        def sample(model: CompletionLogProbs) -> None:
            search = Search(samples=1, epsilon=0, temperature=model.temperature)
            with progress("sampling the dev set", len(self._mine), "sentences") as bar:
                found = self.sampler.decode(model, self._mine, search, bar.update)
            self._samples = [Completions(outputs.prompt, outputs.ids) for outputs in found]
            self._at_start = self._log_probs(model)

        with self.twin.as_now() as model:
            self.group.on_each(lambda: sample(model))

    def __call__(self) -> DevScores:
        with self.twin.as_now() as model:
            judged = [x for own in self.group.on_each(lambda: self._judge(model)) for x in own]
        figures = {
            "reward": fmean(x.reward for x in judged),
            "faulty": fmean(x.is_faulty for x in judged),
            "length": fmean(x.length for x in judged),
            "kl": sum(x.divergence for x in judged) / sum(x.sampled_tokens for x in judged),
        }
        if figures["faulty"] > _MOSTLY:
            say(
                "align: nearly all dev translations are empty, copied, endless or in the wrong "
                "language, so rewards tie. Fine-tune the model first or, if it was sound at update "
                "0, lower --learning-rate."
            )
        translated = [x.translated for x in judged]
        scores, samples = self.group.on_main(lambda: dev_scores(self.scorer, translated))
        return DevScores(figures | scores, samples)

    def _judge(self, model: CompletionLogProbs) -> list[_Judged]:
        if not self._mine:
            return []
        with progress("translating the dev set", len(self._mine), "sentences", leave=False) as bar:
            found = self.sampler.decode(model, self._mine, Search(), bar.update)
        scored = self.reward([outputs.to_reward() for outputs in found])
        divergences = map(kl_estimate, self._at_start, self._log_probs(model))
        return [
            _Judged(
                Translated(*outputs.example[:3], outputs.translations[0].text),
                float(reward),
                bool(fault),
                len(outputs.ids[0]),
                float(divergence.sum()),
                len(divergence),
            )
            for outputs, (reward,), (fault,), divergence in zip(
                found, scored.rewards, scored.faults, divergences, strict=True
            )
        ]

    def _log_probs(self, model: CompletionLogProbs) -> list[torch.Tensor]:
        return [only for (only,) in self.passes.token_log_probs(model, self._samples)]
