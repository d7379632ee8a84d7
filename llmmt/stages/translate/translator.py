"""The settings of translating, and `Translator`, which translates lists of sentences."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from llmmt.corpus.identify import is_swapped
from llmmt.corpus.languages import Langs, LangsField
from llmmt.corpus.lines import one_line
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.corpus.spec import CorpusFiles, ReadingSettings
from llmmt.decode.backend import LENGTH_RATIO, Backend, TooLong, Translation, TranslationOptions
from llmmt.decode.loading import open_backend
from llmmt.decode.search import OnProgress, Search
from llmmt.metrics.comet.folder import DEFAULT_COMET
from llmmt.models.folders import ModelFolder
from llmmt.runtime.devices import Precision
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Role
from llmmt.tokens.prompts import ChatSettings, LineBreak, Template

if TYPE_CHECKING:
    from llmmt.metrics.utility import Utility


class TranslateSettings(ChatSettings, title="Decoding"):
    prompt: Template | None = None
    """The prompt's words, as in 'Translate into French: {source}'. {source_name}, {target_name},
    {source_code} and {target_code} name the languages. By default a fine-tuned model's own."""
    line_break: LineBreak | None = None
    """cut ends a translation at the model's first line break, and join puts a space there. By
    default cut, except for models that llmmt 0.1 fine-tuned."""
    beam: PositiveInt | None = None
    """The beam's width; 1 is greedy, which is the default for a language model."""
    length_penalty: float = 1.0
    """A finished beam scores its log-probability over its length to this power."""
    mbr: NonNegativeInt = 0
    """Sample this many candidates, and keep the one that agrees best with the others."""
    utility: Literal["comet", "chrf"] = "comet"
    """How --mbr measures agreement."""
    comet_model: str = DEFAULT_COMET
    """The COMET model for --mbr."""
    epsilon: Annotated[float, Field(gt=0, lt=1)] = 0.02
    """--mbr never samples a token less probable than this."""
    seed: NonNegativeInt = 0
    """The seed of --mbr's sampling."""
    shots: PositiveInt = 5
    """How many pairs of --examples the model is shown."""
    length_ratio: PositiveFloat = LENGTH_RATIO
    """An output may be this many times as long as its source, and 32 tokens more."""
    precision: Precision = "auto"
    """auto is bf16 on a GPU that has it, unless that raises the model's loss on a short built-in
    text, and otherwise fp32."""
    batch_size: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """The most rows decoded at once. By default it follows from the free memory."""

    @model_validator(mode="after")
    def _one_search(self) -> Self:
        if self.mbr and (self.beam or 1) > 1:
            raise ValueError("mbr samples its candidates, so it takes no beam. Choose one")
        return self

    def check(self) -> None:
        self.check_prompt_fields([self.prompt or ""])
        if self.mbr and self.utility == "comet":
            from llmmt.metrics.comet.metric import Comet

            Comet(self.comet_model, scorer="llmmt")


@lru_cache(maxsize=1)
def _utility(name: Literal["comet", "chrf"], comet_model: str) -> "Utility":
    from llmmt.metrics.utility import mbr_utility

    return mbr_utility(name, comet_model)


class TranslatorSettings(TranslateSettings, ReadingSettings):
    model: str
    """A model, an adapter or a CTranslate2 export: its folder or hub name."""
    langs: LangsField
    """The source and the target language, as in en-ja."""
    examples: CorpusFiles | None = None
    """A corpus whose first pairs are shown before each sentence, as a few-shot prompt."""

    def open_backend(self) -> Backend:
        return open_backend(ModelFolder(self.model), self.precision, self.batch_size)

    def task(self, backend: Backend, langs: Langs) -> TranslationOptions:
        beam = 1 if self.mbr else self.beam or backend.default_beam
        search = Search(beam, self.length_penalty, self.mbr, self.epsilon, self.seed)
        task = TranslationOptions(
            langs,
            search,
            self.length_ratio,
            self.shown_pairs(langs),
            self.prompt,
            self.system_prompt,
            self.chat_template,
            self.line_break,
        )
        backend.check([], task)
        return task

    def open_examples(self) -> Corpus | None:
        return self.open_other(self.examples, self.langs) if self.examples else None

    def shown_pairs(self, langs: Langs) -> tuple[Pair, ...]:
        if not (corpus := self.open_examples()):
            return ()
        if langs not in (self.langs, self.langs.reversed):
            raise LlmmtError(f"The examples are {self.langs}, so they cannot show {langs}.")
        pairs = tuple(islice(corpus.pairs(), self.shots))
        if len(pairs) < self.shots:
            raise LlmmtError(f"{corpus} has only {len(pairs)} pairs. Lower --shots.")
        if is_swapped(self.langs, *zip(*corpus.sample(), strict=True)):
            raise LlmmtError(f"{corpus} looks like {self.langs.reversed}. Put the source first.")
        return pairs if langs == self.langs else tuple(pair.reversed for pair in pairs)


def check_lines(
    backend: Backend, task: TranslationOptions, lines: Sequence[str], name: str, done: int
) -> None:
    """Refuse a line that is too long. `done` lines of `name` came before these."""
    try:
        backend.check(list(map(one_line, lines)), task)
    except TooLong as error:
        raise LlmmtError(f"{name}, line {done + error.index + 1}: {error}") from None


def translate_lines(
    backend: Backend,
    task: TranslationOptions,
    settings: TranslateSettings,
    lines: Sequence[str],
    tick: OnProgress,
) -> list[Translation]:
    """One translation for each line. Empty lines stay empty, and repeats are translated once."""
    lines = list(map(one_line, lines))
    sources = list(dict.fromkeys(filter(None, lines)))
    tick(len(lines) - len(sources))
    # Loaded first, so that the decoder sees how much memory it leaves.
    utility = _utility(settings.utility, settings.comet_model) if settings.mbr else None
    candidates = backend.translate(sources, task, tick) if sources else []
    if utility:
        texts = [[candidate.text for candidate in group] for group in candidates]
        utilities = utility(sources, texts)
        best = [group[u.argmax()] for group, u in zip(candidates, utilities, strict=True)]
    else:
        best = [only for (only,) in candidates]
    found = dict(zip(sources, best, strict=True))
    return [found[line] if line else Translation("") for line in lines]


def warn_of_limit(count: int) -> None:
    if count:
        say(
            f"translate: {count:,} outputs reached the length limit. Usually the model is "
            "repeating itself; if they were cut short instead, raise --length-ratio."
        )


def warn_of_extra_lines(count: int) -> None:
    if count:
        say(
            f"translate: in {count:,} outputs the model wrote more after a line break. "
            "--line-break says whether that is cut or joined; a stricter --prompt may prevent it."
        )


class Translator:
    """`Translator(model, langs="en-ja")(["Hello."])`. It takes the options of `llmmt translate`.

    The weights are loaded by the first call, and kept. Threads may share it: calls take turns.
    """

    def __init__(self, model: str | Path, langs: str | Langs, **options: Any) -> None:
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
        if isinstance(texts, str):
            raise TypeError("A Translator takes a list of texts, not one string.")
        direction = Langs.parse(langs) if isinstance(langs, str) else langs or self.settings.langs
        task = self.settings.task(self._backend, direction)
        check_lines(self._backend, task, texts, "The list", 0)
        with self._decoding, progress("translating", len(texts), "lines") as bar:
            return translate_lines(self._backend, task, self.settings, texts, bar.update)
