"""Translation prompts. A fine-tuned model stores its own, so that decoding repeats training."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ValidationError

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs, language_name
from llmmt.corpus.pairs import Pair
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.settings import Escaped, Settings
from llmmt.tokens.chat import ChatTemplate
from llmmt.tokens.tokenizer import Tokenizer, fill

PROMPTS_FILE = "prompts.json"
SOURCE = "{source}"
_FIELD = re.compile(r"\{(\w+)\}")
_LANGUAGE_FIELDS = ("source_name", "target_name", "source_code", "target_code")
_IN_JAPANESE = {"ja-en": "これを日本語から英語に翻訳してください:\n日本語: {source}\n英語:"}
CHAT_PROMPT = (
    "Translate this from {source_name} to {target_name}. Reply with the translation only.\n\n"
    "{source}"
)

LineBreak = Literal["cut", "join"]
_Direction = Annotated[str, AfterValidator(lambda text: str(Langs.stored(text)))]


def _holds_source(template: str) -> str:
    if template.count(SOURCE) != 1:
        raise ValueError(f"a prompt must hold {SOURCE} exactly once")
    return template


Template = Annotated[Escaped, AfterValidator(_holds_source)]
"""A prompt as a setting."""


class ChatSettings(Settings, title="Chat models"):
    chat_template: bool = True
    """Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned
    keeps the format that it was trained in."""
    system_prompt: Escaped | None = None
    """A system message for a chat model. It may name the languages, as a prompt does."""

    def check_prompt_fields(self, prompts: Iterable[str]) -> None:
        """Refuse a field that nothing fills, in `prompts` or in the system prompt."""
        _check_fields(self.system_prompt or "", "system prompt")
        for prompt in prompts:
            _check_fields(prompt, "prompt")


def name_languages(text: str, langs: Langs, setting: str = "prompt") -> str:
    """Fill the language fields of a prompt. `{source}` stays, and any other field is an error."""
    _check_fields(text, setting)
    values = {"source": SOURCE}
    for side, code in langs._asdict().items():
        values |= {f"{side}_name": language_name(code), f"{side}_code": code}
    return _FIELD.sub(lambda match: values[match[1]], text)


def _check_fields(text: str, setting: str) -> None:
    known = [*_LANGUAGE_FIELDS, *(["source"] if setting == "prompt" else [])]
    if unknown := [field for field in _FIELD.findall(text) if field not in known]:
        hint = suggestion(unknown[0], known)
        raise LlmmtError(f"The {setting} has a field {{{unknown[0]}}} that nothing fills. {hint}")


def default_template(langs: Langs, name: Callable[[str], str] = language_name) -> str:
    """Kondo et al.'s prompts. Other directions follow their English one."""
    source, target = map(name, langs)
    english = f"Translate this from {source} to {target}:\n{source}: {SOURCE}\n{target}:"
    return _IN_JAPANESE.get(str(langs), english)


def plain_parts(template: str, shots: int) -> list[str]:
    """The text around the sides of `shots` examples and around the source, outside a chat."""
    before, after = template.split(SOURCE)
    gap = "" if after[-1:].isspace() else " "
    return [before, *[after + gap, f"\n\n{before}"] * shots, after]


class Prompts(BaseModel):
    """How a model is prompted, and where its answer ends: the contents of prompts.json.

    The defaults describe a model of llmmt 0.1, whose file has only the first two keys.
    """

    templates: dict[_Direction, Annotated[str, AfterValidator(_holds_source)]]
    """The whole prompt of each direction, as in `en-ja`, with any chat template applied."""
    start_token: bool = True
    """Whether the start token goes before the prompt, unless the prompt begins with it."""
    special_tokens: bool = False
    """Whether special tokens that a template spells are those tokens, and not text."""
    end_tokens: list[int] = []
    """The ids that end an answer; training uses the first. Empty for the tokenizer's end token."""
    line_break: LineBreak = "join"
    """What happens by default to text that the model writes after a line break."""
    chat: bool = False
    system_prompt: str | None = None
    user_turns: dict[_Direction, str | None] = {}
    """For a chat model, each direction's prompt before the chat template was applied."""

    @classmethod
    def for_directions(
        cls,
        directions: Iterable[Langs],
        custom: Mapping[str, str],
        start_token: bool = True,
        name: Callable[[str], str] = language_name,
    ) -> Self:
        """Plain-text prompts, as llmmt 0.1 made them for every model."""
        templates = {str(d): custom.get(str(d)) or default_template(d, name) for d in directions}
        return cls(templates=templates, start_token=start_token)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """The prompts that the model in `folder` was fine-tuned with, if it was."""
        path = folder / PROMPTS_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError:
            raise LlmmtError(f"{path} is damaged. Restore it from a copy of the model.") from None

    def save(self, folder: Path) -> None:
        (folder / PROMPTS_FILE).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    @property
    def directions(self) -> list[Langs]:
        return list(map(Langs.stored, self.templates))

    def direction(self, langs: Langs) -> Langs:
        """The model's direction that serves `langs`: `en-pt` serves `en-pt_br`."""
        if not (found := langs.closest(self.directions)):
            raise UnknownDirection(
                f"This model was fine-tuned for {' and '.join(self.templates)}, not for {langs}. "
                "Change --langs, give a --prompt, or fine-tune it for that direction."
            )
        return found

    def template(self, langs: Langs) -> str:
        return self.templates[str(self.direction(langs))]

    def only(self, langs: Langs) -> Self:
        """A copy without the other directions."""
        kept = {key: text for key, text in self.templates.items() if key == str(langs)}
        return self.model_copy(update={"templates": kept})

    def end_ids(self, tokenizer: Tokenizer) -> list[int]:
        return self.end_tokens or [tokenizer.end_id]

    def holds_special_tokens(self, tokenizer: Tokenizer) -> bool:
        return self.special_tokens and any(
            map(tokenizer.special_tokens_in, self.templates.values())
        )

    def opening(self, tokenizer: Tokenizer, langs: Langs) -> list[int]:
        """The start token, if it has to be added before this direction's template."""
        start = tokenizer.opening(self.start_token)
        spelt = start and self.template(langs).startswith(tokenizer.token(start[0]))
        return [] if spelt and self.special_tokens else start

    def encode(
        self,
        tokenizer: Tokenizer,
        langs: Langs,
        sources: Sequence[str],
        examples: Sequence[Pair] = (),
    ) -> list[list[int]]:
        """Each source's prompt as ids, after any few-shot `examples`, for training and decoding."""
        parts = self._parts(tokenizer, langs, len(examples))
        fillings = [[*chain(*examples), source] for source in sources]
        if self.special_tokens:
            encoded = tokenizer.encode_template(parts, fillings)
        else:
            encoded = tokenizer.encode_unguarded([fill(parts, filling) for filling in fillings])
        start = self.opening(tokenizer, langs)
        return [start + ids for ids in encoded]

    def texts(
        self, tokenizer: Tokenizer, langs: Langs, sources: Sequence[str], examples: Sequence[Pair]
    ) -> list[str]:
        """The prompts of `encode` as text, for a runtime that adds the start token as usual."""
        first, *rest = self._parts(tokenizer, langs, len(examples))
        first = "".join(map(tokenizer.token, self.opening(tokenizer, langs))) + first
        for added in tokenizer.opening(tokenizer.adds_start_token):
            first = first.removeprefix(tokenizer.token(added))
        return [fill([first, *rest], [*chain(*examples), source]) for source in sources]

    def _parts(self, tokenizer: Tokenizer, langs: Langs, shots: int) -> list[str]:
        """The text around the sides of each example, and around the source."""
        if shots and self.chat:
            return self._chat_parts(tokenizer, self.direction(langs), shots)
        return plain_parts(self.template(langs), shots)

    def _chat_parts(self, tokenizer: Tokenizer, langs: Langs, shots: int) -> list[str]:
        if not (template := ChatTemplate.of(tokenizer)):
            raise LlmmtError(f"{tokenizer.folder} has lost its chat template. Copy it again.")
        system = self.system_prompt and name_languages(self.system_prompt, langs, "system prompt")
        return template.parts(langs, self.user_turns[str(langs)], system, shots)

    def extended(
        self, tokenizer: Tokenizer, wanted: Mapping[Langs, str | None], system_prompt: str | None
    ) -> "Prompts":
        """These prompts, with one in the same format for each `wanted` direction.

        Its value is the prompt's words. None keeps the direction's words, or takes the default.
        """
        new = self.model_copy(deep=True)
        changed = {d: words for d, words in wanted.items() if words or str(d) not in self.templates}
        if system_prompt is not None and system_prompt != self.system_prompt:
            if not self.chat:
                raise LlmmtError(
                    "--system-prompt needs a chat template, and this model is prompted without "
                    "one. Put the words in the prompt instead."
                )
            new.system_prompt = system_prompt
            changed = dict.fromkeys(self.directions) | changed
        for langs, words in changed.items():
            new._write(tokenizer, langs, words and name_languages(words, langs))
        if changed and not self.special_tokens:
            new._read_special_tokens(tokenizer, set(map(str, changed)))
        return new

    def _write(self, tokenizer: Tokenizer, langs: Langs, words: str | None) -> None:
        key = str(langs)
        if not self.chat:
            self.templates[key] = words or default_template(langs)
            return
        template = ChatTemplate.of(tokenizer)
        if template and not self.user_turns:
            self._add_end_of_turn(template.end_of_turn(langs))
        default = (
            None if template and template.takes_languages else name_languages(CHAT_PROMPT, langs)
        )
        self.user_turns[key] = words or self.user_turns.get(key, default)
        self.templates[key] = SOURCE.join(self._chat_parts(tokenizer, langs, 0))

    def _add_end_of_turn(self, end: int | None) -> None:
        """It always stops decoding, but is trained on only if the model declares it an end token.

        Qwen's base models have a chat template but never learnt its tokens. An adapter that leaves
        the head frozen cannot learn to write one, and its output would never end.
        """
        if end in self.end_tokens:
            self.end_tokens.sort(key=lambda id_: id_ != end)
        elif end is not None:
            self.end_tokens.append(end)

    def _read_special_tokens(self, tokenizer: Tokenizer, changed: set[str]) -> None:
        """llmmt 0.1 read them as text. New prompts do not, but kept ones must keep their ids."""
        spelling = {
            key for key, text in self.templates.items() if tokenizer.special_tokens_in(text)
        }
        if (kept := spelling - changed) and spelling & changed:
            raise LlmmtError(
                f"This model was trained to read the special tokens in its {min(kept)} prompt as "
                "text, which new prompts do not. Give a prompt for that direction too."
            )
        self.special_tokens = not kept


def untrained_prompts(
    tokenizer: Tokenizer, end_tokens: Sequence[int], chat_template: bool
) -> Prompts:
    """The format of a model that llmmt has not fine-tuned. It has no directions yet."""
    chat = chat_template and ChatTemplate.of(tokenizer) is not None
    return Prompts(
        templates={},
        start_token=not chat and tokenizer.adds_start_token,
        special_tokens=True,
        end_tokens=list(dict.fromkeys([tokenizer.end_id, *end_tokens])),
        line_break="cut",
        chat=chat,
    )
