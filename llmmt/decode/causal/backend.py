"""Translating with a causal language model: prompts, length limits, and where an output ends."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.decode.backend import SPARE_TOKENS, TooLong, Translation, TranslationOptions
from llmmt.decode.search import Decoder, Hypothesis, OnProgress, Request
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import Prompts, untrained_prompts
from llmmt.tokens.tokenizer import Tokenizer


class CausalBackend:
    """A `Backend`. A fine-tuned model has `prompts`; any other has only its `end_tokens`."""

    default_beam = 1

    def __init__(
        self,
        load: Callable[[], Decoder],
        tokenizer: Tokenizer,
        prompts: Prompts | None,
        max_length: int | None,
        end_tokens: Sequence[int] = (),
    ) -> None:
        self.decoder = cache(load)
        self.tokenizer, self.prompts, self.max_length = tokenizer, prompts, max_length
        self.end_tokens = end_tokens
        self._expansion = cache(partial(_expansion, tokenizer))

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        self.requests(sources, task)

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        requests, stops = self.requests(sources, task), self.stops(task)
        return self.translations(self.decoder().decode(requests, task.search, stops, tick), task)

    def translations(
        self, outputs: Sequence[Sequence[Hypothesis]], task: TranslationOptions
    ) -> list[list[Translation]]:
        """The text of what a `Decoder` returned."""
        prompts, stops = self.prompts_for(task), self.stops(task)
        ends, rule = prompts.end_ids(self.tokenizer), task.line_break or prompts.line_break

        def translation(ids: list[int], log_prob: float) -> Translation:
            text = self.tokenizer.decode(ids[:-1] if ids[-1] in ends else ids)
            return Translation.of_output(text, rule, ids[-1] not in stops, log_prob, len(ids))

        return [[translation(*each) for each in candidates] for candidates in outputs]

    def requests(self, sources: Sequence[str], task: TranslationOptions) -> list[Request]:
        prompts = self.prompts_for(task).encode(self.tokenizer, task.langs, sources, task.examples)
        ratio = task.length_ratio * self._expansion(task.langs)
        requests = []
        for index, source in enumerate(self.tokenizer.encode(sources)):
            prompt, limit = prompts[index], int(ratio * len(source)) + SPARE_TOKENS
            room = self.max_length - len(prompt) if self.max_length else limit
            if self.max_length and room < max(1, len(source)):
                raise TooLong(
                    index,
                    f"its prompt takes {len(prompt):,} of the model's {self.max_length:,} tokens, "
                    "which leaves no room for the translation. Split it into sentences"
                    + (", or lower --shots." if task.examples else "."),
                )
            requests.append(Request(prompt, min(limit, room)))
        return requests

    def stops(self, task: TranslationOptions) -> frozenset[int]:
        breaks = self._line_break_tokens if self.stops_at_line_break(task) else []
        return frozenset([*self.prompts_for(task).end_ids(self.tokenizer), *breaks])

    def stops_at_line_break(self, task: TranslationOptions) -> bool:
        """A base model has not learnt to write an end token, so a line break counts too."""
        is_base = not (self.prompts or self.prompts_for(task).chat)
        return is_base and task.line_break != "join"

    @cached_property
    def _line_break_tokens(self) -> list[int]:
        return [id_ for id_ in range(len(self.tokenizer)) if "\n" in self.tokenizer.decode([id_])]

    def prompts_for(self, task: TranslationOptions) -> Prompts:
        own, langs = self.prompts, task.langs
        if own and not task.prompt:
            if task.examples:
                raise LlmmtError(
                    "A fine-tuned model takes only its own prompts. Drop --examples, or give a "
                    "--prompt to show them in."
                )
            langs = own.direction(langs)
        own = own or untrained_prompts(self.tokenizer, self.end_tokens, task.chat_template)
        return own.only(langs).extended(self.tokenizer, {langs: task.prompt}, task.system_prompt)


def _expansion(tokenizer: Tokenizer, langs: Langs) -> float:
    """How many more tokens the target language takes than the source, and at least 1.

    A tokenizer made for English spends three times as many on Japanese. The ratio is measured on
    the names of the world's countries, which Babel has in every language.
    """
    from babel import Locale, UnknownLocaleError

    try:
        source, target = (Locale.parse(code).territories for code in langs)
    except (UnknownLocaleError, ValueError):
        return 1.0
    shared = sorted(source.keys() & target.keys())
    texts = [", ".join(names[code] for code in shared) for names in (source, target)]
    before, after = map(len, tokenizer.encode(texts))
    return max(1.0, after / max(1, before))


def translate_live(
    model: Any, tokenizer: Tokenizer, prompts: Prompts, langs: Langs, sources: Sequence[str]
) -> list[Translation]:
    """Greedy translations by a model that is being trained, PEFT-wrapped or not."""
    from llmmt.decode.causal.choice import between_updates

    max_length = getattr(model.config, "max_position_embeddings", None)
    with between_updates(model) as decoder:
        backend = CausalBackend(lambda: decoder, tokenizer, prompts, max_length)
        return [
            best
            for (best,) in backend.translate(sources, TranslationOptions(langs), lambda count: None)
        ]
