"""Layouts: how sentence pairs become the text that a model is pretrained on."""

from dataclasses import dataclass

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.runtime.errors import LlmmtError, suggestion


@dataclass(frozen=True)
class Layout:
    name: str
    langs: Langs
    separator: str

    def __post_init__(self) -> None:
        known = [str(self.langs), str(self.langs.reversed), "mix", "mono"]
        if self.name not in known:
            raise LlmmtError(f"layout: there is no {self.name!r}. {suggestion(self.name, known)}")

    @property
    def streams(self) -> int:
        return 2 if self.name == "mono" else 1

    def texts(self, pairs: list[Pair], rng: np.random.Generator) -> list[list[str]]:
        """The texts of each stream. No row holds text of two streams."""
        if self.name == "mono":
            return [[pair.source for pair in pairs], [pair.target for pair in pairs]]
        if self.name == "mix":
            forward = (rng.permutation(len(pairs)) % 2 == 0).tolist()
        else:
            forward = [self.name == str(self.langs)] * len(pairs)
        join = self.separator.join
        return [[join(p if ahead else p[::-1]) for p, ahead in zip(pairs, forward, strict=True)]]
