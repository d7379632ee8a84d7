"""Translating examples with the model in training, and rewarding the outputs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from llmmt.corpus.languages import Langs
from llmmt.decode.backend import Translation, TranslationOptions
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.search import OnProgress, Request, Search
from llmmt.metrics.rewards import Group
from llmmt.stages.llm.align.examples import Encoder, Example

if TYPE_CHECKING:
    from llmmt.models.alignment.log_probs import CompletionLogProbs


class Outputs(NamedTuple):
    """What a model wrote for one example."""

    example: Example
    prompt: list[int]
    ids: list[list[int]]
    translations: list[Translation]

    def to_reward(self, *others: str) -> Group:
        """An output that did not end where it should counts as empty, for the lowest reward."""
        texts = ["" if x.reached_limit or x.extra_lines else x.text for x in self.translations]
        return Group(*self.example[:3], [*texts, *others])


class Sampler:
    def __init__(self, encoder: Encoder, limit: int) -> None:
        """A prompt and its output take `limit` tokens at most."""
        self.encoder = encoder
        self._backend = CausalBackend(_no_decoder, encoder.tokenizer, encoder.prompts, limit)

    def longest(self, sources: Mapping[Langs, str]) -> int:
        """The most tokens that one of these sources takes with its prompt and its output."""
        requests = self.requests([Example(langs, text, None) for langs, text in sources.items()])
        return max(len(request.prompt) + request.limit for request in requests)

    def decode(
        self,
        model: "CompletionLogProbs",
        examples: Sequence[Example],
        search: Search,
        tick: OnProgress = lambda count: None,
    ) -> list[Outputs]:
        from llmmt.decode.causal.choice import between_updates

        if not examples:
            return []
        # A model's outputs end alike in all its directions.
        requests, task = self.requests(examples), TranslationOptions(examples[0].langs)
        with model.ordinary_model() as ordinary, between_updates(ordinary) as decoder:
            found = decoder.decode(requests, search, self._backend.stops(task), tick)
        ids = [[output.ids for output in outputs] for outputs in found]
        prompts = [request.prompt for request in requests]
        return list(map(Outputs, examples, prompts, ids, self._backend.translations(found, task)))

    def requests(self, examples: Sequence[Example]) -> list[Request]:
        by_direction = {
            langs: iter(
                self._backend.requests(
                    [x.source for x in examples if x.langs == langs], TranslationOptions(langs)
                )
            )
            for langs in {example.langs for example in examples}
        }
        return [next(by_direction[example.langs]) for example in examples]


def _no_decoder() -> NoReturn:
    raise AssertionError("Each call brings its own decoder.")
