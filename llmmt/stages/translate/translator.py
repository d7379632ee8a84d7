"""`Translator`, which translates lists of sentences."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.decode.backend import Translation, best_of
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress
from llmmt.stages.translate.lines import (
    check_lines,
    translate_n_best,
    warn_of_extra_lines,
    warn_of_limit,
)
from llmmt.stages.translate.settings import TranslatorSettings


class Translator:
    """`Translator(model, langs="en-ja")(["Hello."])`. It takes the options of `llmmt translate`.

    The weights are loaded by the first call, and kept. Threads may share it: calls take turns.
    """

    def __init__(self, model: str | Path, langs: str | Langs, **options: Any) -> None:
        if "n_best" in options:
            raise LlmmtError("n_best is a method of a Translator: call .n_best(texts, n).")
        self.settings = TranslatorSettings.parse({"model": str(model), "langs": langs, **options})
        self._backend = self.settings.open_backend()
        self._decoding = Lock()  # a call switches the model's attention, and fills the free memory
        self.settings.task(self._backend, self.settings.langs)
        self.settings.check()

    def __call__(self, texts: Sequence[str], langs: str | Langs | None = None) -> list[str]:
        translations = self.translations(texts, langs)
        warn_of_limit(sum(translation.reached_limit for translation in translations))
        warn_of_extra_lines(sum(translation.extra_lines for translation in translations))
        return [translation.text for translation in translations]

    def translations(
        self, texts: Sequence[str], langs: str | Langs | None = None
    ) -> list[Translation]:
        """Each translation with its flags, `reached_limit` and `extra_lines`."""
        return list(map(best_of, self._translate(texts, langs, None)))

    def n_best(
        self, texts: Sequence[str], n: int, langs: str | Langs | None = None
    ) -> list[list[Translation]]:
        """Up to `n` translations of each text, best first, each with its `log_prob`.

        They are the best beams or, with a `temperature`, samples. An empty text has none.
        """
        if n < 1:
            raise LlmmtError(f"n_best needs an n of 1 or more, not {n}.")
        return self._translate(texts, langs, n)

    def _translate(
        self, texts: Sequence[str], langs: str | Langs | None, n_best: int | None
    ) -> list[list[Translation]]:
        if isinstance(texts, str):
            raise TypeError("A Translator takes a list of texts, not one string.")
        direction = Langs.parse(langs) if isinstance(langs, str) else langs or self.settings.langs
        task = self.settings.task(self._backend, direction, n_best)
        check_lines(self._backend, task, texts, "The list", 0)
        with self._decoding, progress("translating", len(texts), "lines") as bar:
            return translate_n_best(self._backend, task, self.settings, texts, bar.update)
