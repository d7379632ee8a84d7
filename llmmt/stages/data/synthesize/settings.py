"""The settings of `llmmt synthesize`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from llmmt.corpus.languages import Langs, LangsField
from llmmt.corpus.lines import one_line
from llmmt.corpus.spec import Encoding, TextFiles
from llmmt.decode.backend import Backend, TranslationOptions
from llmmt.metrics.scores import Fault
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.settings import Role, split_commas
from llmmt.stages.translate.settings import TranslateSettings, TranslatorSettings

Keepable = Literal[Fault, "extra_lines"]


def _faults_to_keep(chosen: tuple[Keepable, ...]) -> tuple[Keepable, ...]:
    if "empty" in chosen:
        raise ValueError("an empty translation makes no pair, so it cannot be kept")
    return tuple(sorted(set(chosen)))


class SynthesizeSettings(TranslateSettings, title="Synthetic pairs"):
    n_best: PositiveInt = 1
    """Make up to this many different pairs of each line, from the best beams or from samples."""
    keep: Annotated[
        tuple[Keepable, ...], BeforeValidator(split_commas), AfterValidator(_faults_to_keep)
    ] = ()
    """Keep the translations with these faults, as in changed_numbers,copied."""
    tag: Annotated[str, AfterValidator(one_line)] | None = None
    """Open each back-translated source with this mark, as in '<BT>'."""


class SynthesizeJob(SynthesizeSettings, TranslatorSettings, OutputJob):
    text: Annotated[TextFiles, Field(min_length=1), Role.POSITIONAL]
    """Files of monolingual text, one sentence a line."""
    langs: LangsField
    """The source and the target language of the pairs to write, as in en-ja."""
    back: bool = False
    """Back-translate: the text is the pairs' target, and the model writes their source. By default
    the text is the source, as in distillation."""
    most_lines: PositiveInt | None = None
    """Translate only this many lines, drawn at random from all the files."""
    encoding: Encoding = "utf-8"
    """The encoding of text that is not UTF-8. The pairs are always UTF-8."""

    @model_validator(mode="after")
    def _only_back_translation_is_tagged(self) -> Self:
        if self.tag and not self.back:
            raise ValueError("tag marks a back-translated source. Add back, or leave the tag out")
        return self

    @property
    def translated(self) -> Langs:
        """The direction in which the model translates."""
        return self.langs.reversed if self.back else self.langs

    def own_task(self, backend: Backend) -> TranslationOptions:
        return self.task(backend, self.translated, self.n_best if self.n_best > 1 else None)

    def output(self) -> Output:
        inputs = {"text": self.text, **self.inputs()}
        kind: dict[str, Any] = {"is_file": True, "precious": True, "resumable": True}
        return Output("synthesize", self, inputs, normalize=self.in_use, **kind)
