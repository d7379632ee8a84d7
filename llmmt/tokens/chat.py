"""A model's chat template, rendered as transformers' `apply_chat_template` renders it.

The template runs once for each direction, with marks where the sentences go. The result is plain
text, so a fine-tuned model stores it and never depends on the template or on today's date again.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, partial
from itertools import cycle, takewhile
from typing import Any, NoReturn, Self

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.tokenizer import Tokenizer, fill

DATE = datetime(2024, 7, 26)
"""What a template gets as today's date. It is the one that Llama 3's templates fall back on."""
_MARK = "\ue000"
_AWKWARD = 'A "b" \\ <c> & é.'
_REMEDY = "Pass --no-chat-template, and write the model's whole prompt yourself."


@dataclass(frozen=True)
class ChatTemplate:
    jinja: str
    tokenizer: Tokenizer

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self | None:
        """The template in chat_template.jinja, tokenizer_config.json or chat_template.json."""
        files = {file.suffix: file for file in tokenizer.chat_template_files}
        found = tokenizer.config.get("chat_template")
        try:
            if file := files.get(".jinja"):
                found = file.read_text(encoding="utf-8-sig")
            elif not found and (file := files.get(".json")):
                found = json.loads(file.read_bytes())["chat_template"]
        except (ValueError, KeyError):
            raise LlmmtError(f"{file} is damaged. Copy it again.") from None
        if isinstance(found, list):
            found = {each["name"]: each["template"] for each in found}.get("default")
        return cls(found, tokenizer) if found else None

    @property
    def takes_languages(self) -> bool:
        """Whether it writes the instruction itself from language codes, like TranslateGemma's."""
        return "source_lang_code" in self.jinja

    def parts(self, langs: Langs, words: str | None, system: str | None, shots: int) -> list[str]:
        """The text around the sentences of `shots` answered turns and of one last question.

        `words` is the user's turn, around `{source}`. None leaves it to a template that
        `takes_languages`.
        """

        def prompt(sentence: str) -> str:
            question = (words or "{source}").replace("{source}", sentence)
            return self._prompt(langs, system, [question, sentence] * shots + [question])

        parts = prompt(_MARK).split(_MARK)
        count = 2 * shots + 1
        if len(parts) != count + 1 or fill(parts, [_AWKWARD] * count) != prompt(_AWKWARD):
            self._refuse("does not pass each message on once and unchanged")
        if system and system.strip() not in "".join(parts):
            self._refuse("has no place for a system prompt", "Leave --system-prompt out.")
        if self.takes_languages and words:
            instruction = self._own_instruction(langs)
            parts = [part.replace(instruction, "") for part in parts]
        return parts

    def end_of_turn(self, langs: Langs) -> int | None:
        """The special token that follows the assistant's answer, if there is one."""
        after = self._render(langs, None, ["a", _MARK]).partition(_MARK)[2].strip()
        tokens = self.tokenizer.special_tokens_in(after)
        return (
            self.tokenizer.token_id(tokens[0]) if tokens and after.startswith(tokens[0]) else None
        )

    def _prompt(self, langs: Langs, system: str | None, turns: Sequence[str]) -> str:
        """The conversation up to the answer's first word, past any reasoning that it would open."""
        asked = self._render(langs, system, turns)
        before_answer = self._render(langs, system, [*turns, _MARK]).rpartition(_MARK)[0]
        lead = before_answer[len(asked) :] if before_answer.startswith(asked) else ""
        if asked.rstrip().endswith("<think>"):  # a model whose thinking has no switch
            return asked + (lead if "</think>" in lead else "\n</think>\n\n")
        # Some leave the model to choose a channel, as gpt-oss does. `lead` opens the final one.
        opens_channel = self.tokenizer.special_tokens_in(lead) and "<think>" not in lead
        return asked + lead if opens_channel else asked

    def _own_instruction(self, langs: Langs) -> str:
        """What such a template writes between the line that opens the turn and the sentence."""
        ours, other = (self._render(each, None, [_MARK]) for each in (langs, langs.reversed))
        lines = zip(ours.splitlines(keepends=True), other.splitlines(keepends=True), strict=False)
        opening = "".join(line for line, _ in takewhile(lambda two: two[0] == two[1], lines))
        return ours[len(opening) : ours.index(_MARK)]

    def _render(self, langs: Langs, system: str | None, turns: Sequence[str]) -> str:
        """`turns` alternate between the user and the assistant."""
        import jinja2

        codes = {f"{side}_lang_code": _bcp47(code) for side, code in langs._asdict().items()}
        opening = [("system", system)] if system else []
        messages = []
        for role, text in [*opening, *zip(cycle(("user", "assistant")), turns)]:
            as_list = role == "user" if self.takes_languages else self._needs_lists
            content = [{"type": "text", "text": text, **codes}] if as_list else text
            messages.append({"role": role, "content": content})
        try:
            return self._run(messages)
        except Exception as error:  # a template is a program, and may raise anything
            if self.takes_languages and isinstance(error, jinja2.UndefinedError):
                raise UnknownDirection(
                    f"This model's chat template does not know {langs}. Check --langs."
                ) from None
            if system:
                self._refuse(f"fails with a system prompt ({error})", "Leave --system-prompt out.")
            self._refuse(f"fails ({error})")

    @cached_property
    def _needs_lists(self) -> bool:
        """Some multimodal models' templates take a message's content only as a list of parts."""
        with suppress(Exception):
            return _MARK not in self._run([{"role": "user", "content": _MARK}])
        return True

    def _run(self, messages: Sequence[Mapping[str, object]]) -> str:
        return _compiled(self.jinja).render(
            self.tokenizer.named_tokens,
            messages=messages,
            add_generation_prompt=messages[-1]["role"] == "user",
            enable_thinking=False,
            tools=None,
            documents=None,
        )

    def _refuse(self, reason: str, remedy: str = _REMEDY) -> NoReturn:
        raise LlmmtError(f"The chat template in {self.tokenizer.folder} {reason}. {remedy}")


def _bcp47(code: str) -> str:
    """`pt-BR` for `pt_br`, and `zh-Hant` for `zh_hant`."""
    language, *subtags = code.split("_")
    return "-".join([language, *(tag.title() if len(tag) == 4 else tag.upper() for tag in subtags)])


@lru_cache(maxsize=8)
def _compiled(jinja: str) -> Any:
    """In a sandbox, since templates come from the hub. transformers' own reads the clock."""
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": raise_exception, "strftime_now": DATE.strftime}
    # transformers' {% generation %} block only marks the assistant's text.
    unmarked = re.sub(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})", r"\1with", jinja)
    return environment.from_string(unmarked)
