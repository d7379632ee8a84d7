"""Translating with a causal language model: prompts, length limits, and where an output ends."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.decode.backend import SPARE_TOKENS, TooLong, Translation, TranslationOptions
from llmmt.decode.search import Decoder, OnProgress, Request
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import SOURCE, Prompts, default_template
from llmmt.tokens.tokenizer import Tokenizer


class CausalBackend:
    """A `Backend`. With no `prompts` of its own the model is a base model."""

    default_beam = 1

    def __init__(
        self,
        load: Callable[[], Decoder],
        tokenizer: Tokenizer,
        prompts: Prompts | None,
        max_length: int | None,
    ) -> None:
        self.decoder = cache(load)
        self.tokenizer, self.prompts, self.max_length = tokenizer, prompts, max_length

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        self.requests(sources, task)

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        requests = self.requests(sources, task)
        outputs = self.decoder().decode(requests, task.search, self.stops, tick)
        return [list(map(self._translation, candidates)) for candidates in outputs]

    def requests(self, sources: Sequence[str], task: TranslationOptions) -> list[Request]:
        prompts = self._prompts(task).encode(self.tokenizer, task.langs, sources)
        ratio = task.length_ratio * _expansion(self.tokenizer, task.langs)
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

    @cached_property
    def stops(self) -> frozenset[int]:
        """A base model has not learnt to end a translation, so the end of its line counts too."""
        ids = () if self.prompts else range(len(self.tokenizer))
        breaks = [id_ for id_ in ids if "\n" in self.tokenizer.decode([id_])]
        return frozenset([self.tokenizer.end_id, *breaks])

    def _prompts(self, task: TranslationOptions) -> Prompts:
        if self.prompts:
            if task.examples:
                raise LlmmtError("A fine-tuned model takes only its own prompts. Drop --examples.")
            return self.prompts
        template = default_template(task.langs)
        shown = [f"{template.replace(SOURCE, source)} {to}\n\n" for source, to in task.examples]
        if any(SOURCE in example for example in shown):
            raise LlmmtError(f"An example holds the text {SOURCE}. Remove it from --examples.")
        return Prompts(templates={str(task.langs): "".join(shown) + template})

    def _translation(self, ids: list[int]) -> Translation:
        text = self.tokenizer.decode(ids[:-1] if ids[-1] == self.tokenizer.end_id else ids)
        if not self.prompts:
            text = text.partition("\n")[0]
        return Translation(one_line(text.replace("\0", "")), ids[-1] not in self.stops)


def _expansion(tokenizer: Tokenizer, langs: Langs) -> float:
    """How many more tokens the target language takes than the source, and at least 1.

    A tokenizer made for English spends three times as many on Japanese. The names of the world's
    countries are a parallel text that is at hand for every language.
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
    from llmmt.decode.causal.generate import between_updates

    max_length = getattr(model.config, "max_position_embeddings", None)
    with between_updates(model) as decoder:
        backend = CausalBackend(lambda: decoder, tokenizer, prompts, max_length)
        return [
            best
            for (best,) in backend.translate(sources, TranslationOptions(langs), lambda count: None)
        ]
