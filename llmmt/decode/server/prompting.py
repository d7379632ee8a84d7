"""How each sentence is put to a server: as its model was trained, as a chat, or as plain text."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from llmmt.decode.backend import SPARE_TOKENS, TranslationOptions
from llmmt.decode.causal.backend import CausalBackend
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import (
    CHAT_PROMPT,
    SOURCE,
    LineBreak,
    default_template,
    name_languages,
    plain_parts,
)
from llmmt.tokens.tokenizer import fill

COMPLETIONS, CHAT = "completions", "chat/completions"
_STOP_AT_LINE_BREAK = {"stop": ["\n"]}


class Question(NamedTuple):
    """The part of a request that depends on the model and the sentence."""

    source: str
    endpoint: str
    limit: int
    standard: dict[str, Any]
    """Fields that every server takes."""
    extended: dict[str, Any]
    """Further or better ones, which vLLM, SGLang and llama.cpp take."""
    line_break: LineBreak
    prompt_tokens: int | None = None
    """How many tokens the prompt must come to, where the tokenizer is known."""


def as_trained(
    model: CausalBackend, sources: Sequence[str], task: TranslationOptions
) -> list[Question]:
    """The very prompts, limits and end tokens that llmmt's engine would use."""
    prompts, tokenizer = model.prompts_for(task), model.tokenizer
    texts = prompts.texts(tokenizer, task.langs, sources, task.examples)
    stop = _STOP_AT_LINE_BREAK if model.stops_at_line_break(task) else {}
    return [
        Question(
            source,
            COMPLETIONS,
            request.limit,
            {"prompt": text, **stop},
            {"prompt": request.prompt, "stop_token_ids": prompts.end_ids(tokenizer)},
            task.line_break or prompts.line_break,
            len(request.prompt),
        )
        for source, text, request in zip(sources, texts, model.requests(sources, task), strict=True)
    ]


def as_chat(sources: Sequence[str], task: TranslationOptions) -> list[Question]:
    """Messages, to which the server applies the chat template."""
    words = name_languages(task.prompt or CHAT_PROMPT, task.langs)
    turns = []
    if task.system_prompt:
        turns.append(("system", name_languages(task.system_prompt, task.langs, "system prompt")))
    for source, target in task.examples:
        turns += [("user", words.replace(SOURCE, source)), ("assistant", target)]
    extended, rule = {"chat_template_kwargs": {"enable_thinking": False}}, task.line_break or "cut"

    def question(source: str) -> Question:
        conversation = [*turns, ("user", words.replace(SOURCE, source))]
        messages = [{"role": role, "content": text} for role, text in conversation]
        return Question(source, CHAT, _limit(source, task), {"messages": messages}, extended, rule)

    return list(map(question, sources))


def as_text(sources: Sequence[str], task: TranslationOptions) -> list[Question]:
    """A base model's prompt, which the server tokenizes."""
    if task.system_prompt is not None:
        raise LlmmtError("--system-prompt needs a chat template. Put the words in the prompt.")
    words = name_languages(task.prompt, task.langs) if task.prompt else default_template(task.langs)
    parts, rule = plain_parts(words, len(task.examples)), task.line_break or "cut"
    stop = _STOP_AT_LINE_BREAK if rule == "cut" else {}

    def question(source: str) -> Question:
        standard = {"prompt": fill(parts, [*chain(*task.examples), source]), **stop}
        return Question(source, COMPLETIONS, _limit(source, task), standard, {}, rule)

    return list(map(question, sources))


def _limit(source: str, task: TranslationOptions) -> int:
    """Without the tokenizer, each byte counts as a token, which is the most that it can be."""
    return int(task.length_ratio * len(source.encode())) + SPARE_TOKENS
