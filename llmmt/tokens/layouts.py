"""Layouts: how sentence pairs become the text that a model is pretrained on."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from llmmt.corpus.languages import Langs, language_name
from llmmt.corpus.pairs import Pair
from llmmt.runtime.errors import LlmmtError, suggestion

PLAIN = "{source}{separator}{target}"
_FIELD = re.compile(r"\{(\w+)\}")
_SENTENCES = {"source": "{0}", "target": "{1}", "source_json": "{2}", "target_json": "{3}"}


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
        self._writer(self.langs)

    @property
    def streams(self) -> int:
        return 2 if self.name == "mono" else 1

    def texts(self, pairs: list[Pair], rng: np.random.Generator) -> list[list[str]]:
        """The texts of each stream. No row holds text of two streams."""
        if self.name == "mono":
            return [[pair.source for pair in pairs], [pair.target for pair in pairs]]
        if self.name == "mix":
            ahead = (rng.permutation(len(pairs)) % 2 == 0).tolist()
        else:
            ahead = [self.name == str(self.langs)] * len(pairs)
        forward, backward = self._writer(self.langs), self._writer(self.langs.reversed)
        ordered = zip(pairs, ahead, strict=True)
        return [[forward(a, b) if in_order else backward(b, a) for (a, b), in_order in ordered]]

    def _writer(self, langs: Langs) -> Callable[[str, str], str]:
        """Braces that name no field are text, so that a template can be JSON."""
        parts = _FIELD.split(self.template)
        fields = parts[1::2]
        fixed = {"separator": self.separator}
        for side, code in langs._asdict().items():
            fixed[f"{side}_code"] = code
            fixed[f"{side}_name"] = language_name(code) if f"{side}_name" in fields else ""
            if not {side, f"{side}_json"} & set(fields):
                raise LlmmtError(f"template: it must hold {{{side}}} or {{{side}_json}}.")
        if unknown := [field for field in fields if field not in fixed | _SENTENCES]:
            hint = suggestion(unknown[0], fixed | _SENTENCES)
            raise LlmmtError(f"template: there is no field {{{unknown[0]}}}. {hint}")
        parts[::2] = map(_literal, parts[::2])
        parts[1::2] = (_SENTENCES.get(field) or _literal(fixed[field]) for field in fields)
        write = "".join(parts).format
        if not any(field.endswith("_json") for field in fields):
            return write
        quote = json.JSONEncoder(ensure_ascii=False).encode
        return lambda source, target: write(source, target, quote(source), quote(target))


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
