"""Layouts: how sentence pairs become the text that a model is pretrained on."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from llmmt.corpus.languages import Langs, language_name
from llmmt.corpus.pairs import Pair
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.tokens.tokenizer import Tokenizer

PLAIN = "{source}{separator}{target}"
_FIELD = re.compile(r"\{(\w+)\}")
_SENTENCES = ("source", "target", "source_json", "target_json")
_quote = json.JSONEncoder(ensure_ascii=False).encode

Encode = Callable[[], list[list[int]]]


class _Template(NamedTuple):
    """A template for one direction: fixed text, with a sentence between each two parts."""

    parts: list[str]
    fields: list[str]

    def encode(self, tokenizer: Tokenizer, pairs: Sequence[tuple[str, str]]) -> list[list[int]]:
        columns = []
        for field in self.fields:
            sentences = [pair[field.startswith("target")] for pair in pairs]
            columns.append(list(map(_quote, sentences)) if field.endswith("_json") else sentences)
        if any(map(tokenizer.special_tokens_in, self.parts)):
            return tokenizer.encode_template(self.parts, list(zip(*columns, strict=True)))
        # The same ids, but `format` joins the text several times as fast.
        write = "{}".join(p.replace("{", "{{").replace("}", "}}") for p in self.parts).format
        return tokenizer.encode(list(map(write, *columns)))


@dataclass(frozen=True)
class Layout:
    name: str
    langs: Langs
    separator: str
    template: str = PLAIN

    def __post_init__(self) -> None:
        known = [str(self.langs), str(self.langs.reversed), "mix", "mono"]
        if self.name not in known:
            raise LlmmtError(f"layout: there is no {self.name!r}. {suggestion(self.name, known)}")
        self._template(self.langs)

    @property
    def streams(self) -> int:
        return 2 if self.name == "mono" else 1

    def streams_of(
        self, pairs: list[Pair], rng: np.random.Generator, tokenizer: Tokenizer
    ) -> list[Encode]:
        """For each stream, a function that gives its texts' ids. No row mixes two streams.

        Only this call draws from `rng`, so the functions may run on any thread.
        """
        if self.name == "mono":
            return [partial(tokenizer.encode, side) for side in zip(*pairs, strict=True)]
        if self.name == "mix":
            ahead = (rng.permutation(len(pairs)) % 2 == 0).tolist()
        else:
            ahead = [self.name == str(self.langs)] * len(pairs)
        return [partial(self._encode, tokenizer, pairs, ahead)]

    def _encode(
        self, tokenizer: Tokenizer, pairs: list[Pair], ahead: list[bool]
    ) -> list[list[int]]:
        """`ahead` says which pairs are written in the order of `langs`."""
        in_order = list(compress(pairs, ahead))
        turned = [(b, a) for (a, b), is_ahead in zip(pairs, ahead, strict=True) if not is_ahead]
        forward = iter(self._template(self.langs).encode(tokenizer, in_order))
        backward = iter(self._template(self.langs.reversed).encode(tokenizer, turned))
        return [next(forward if is_ahead else backward) for is_ahead in ahead]

    def _template(self, langs: Langs) -> _Template:
        """Braces that name no field are text, so that a template can be JSON."""
        first, *rest = _FIELD.split(self.template)
        fields = rest[::2]
        fixed = {"separator": self.separator}
        for side, code in langs._asdict().items():
            fixed[f"{side}_code"] = code
            fixed[f"{side}_name"] = language_name(code) if f"{side}_name" in fields else ""
            if not {side, f"{side}_json"} & set(fields):
                raise LlmmtError(f"template: it must hold {{{side}}} or {{{side}_json}}.")
        template = _Template([first], [])
        for field, text in zip(fields, rest[1::2], strict=True):
            if field in fixed:
                template.parts[-1] += fixed[field] + text
            elif field in _SENTENCES:
                template.fields.append(field)
                template.parts.append(text)
            else:
                hint = suggestion(field, [*fixed, *_SENTENCES])
                raise LlmmtError(f"template: there is no field {{{field}}}. {hint}")
        return template
