"""The settings of translating: how to search, and with which model or server."""

import json
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from llmmt.corpus.identify import is_swapped
from llmmt.corpus.languages import Langs, LangsField
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.corpus.spec import CorpusFiles, ReadingSettings
from llmmt.decode.backend import LENGTH_RATIO, Backend, TranslationOptions
from llmmt.decode.ct2 import check_search, is_ctranslate2
from llmmt.decode.loading import SERVER_CONCURRENCY, open_backend, open_server
from llmmt.decode.search import Search
from llmmt.decode.server.address import API_KEYS, ServerUrl
from llmmt.metrics.comet.folder import DEFAULT_COMET, DEFAULT_QE, CometFolder
from llmmt.metrics.optimised import Optimised
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.runtime.devices import Precision, default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Accepts, Role, Settings, split_assignments
from llmmt.stages.translate.inputs import prompt_inputs, served_files, served_folder
from llmmt.tokens.prompts import ChatSettings, LineBreak, Template

if TYPE_CHECKING:
    from llmmt.decode.server.backend import ServerBackend

_EPSILON = 0.02
_KEY_FIELD = re.compile(r".*((api|access|auth).?(key|token)|secret|password|authorization)", re.I)
_EXAMPLE_SETTINGS = ("shots", "columns", "delimiter", "quotes", "sheet")
_BLOCK_ROWS = {"cpu": 1024, "cuda": 16384}
"""Lines are sorted, translated and saved in blocks that take this many rows of the batch."""
_BLOCK_ROUNDS = 16
"""A server's block is this many times its concurrent requests, so it seldom waits for the last."""


def _json_assignments(value: Any) -> Any:
    """`["a=1", "b=low"]`, as a command line gives it, to `{"a": 1, "b": "low"}`."""
    if not isinstance(value, list):
        return value
    fields = split_assignments(value)
    for name, text in fields.items():
        with suppress(ValueError):
            fields[name] = json.loads(text)
    return fields


class ServerSettings(Settings, title="Servers"):
    server: ServerUrl | None = None
    """Translate through this OpenAI-compatible server, as in http://localhost:8000/v1. The model
    is then the name that the server knows. A key comes from LLMMT_API_KEYS, as URL=KEY."""
    server_fields: Annotated[
        dict[str, Any], BeforeValidator(_json_assignments), Accepts("Sequence[str]")
    ] = {}
    """Fields for every request, as in reasoning_effort=low. Values are JSON or plain text, and
    NAME=null leaves a field out."""

    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        for name in filter(_KEY_FIELD.fullmatch, self.server_fields):
            raise ValueError(f"{name} would be stored with the output. Put it in {API_KEYS}")
        return self


class TranslateSettings(ChatSettings, ServerSettings, title="Decoding"):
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
    temperature: NonNegativeFloat | None = None
    """Sample at this temperature. By default only --mbr and --rerank sample, at 1."""
    mbr: NonNegativeInt = 0
    """Sample this many candidates, and keep the one that agrees best with the others."""
    utility: Literal["comet", "chrf"] = "comet"
    """How --mbr measures agreement."""
    comet_model: ModelName = DEFAULT_COMET
    """The COMET model for --mbr."""
    rerank: NonNegativeInt = 0
    """Keep the best of this many candidates by quality estimation: samples, or with --beam the
    best beams."""
    qe_model: ModelName = DEFAULT_QE
    """The COMET model that estimates quality without a reference."""
    epsilon: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Never sample a token less probable than this. By default 0.02 for --mbr and --rerank, and
    otherwise 0."""
    seed: NonNegativeInt = 0
    """The seed of sampling."""
    shots: PositiveInt = 5
    """How many pairs of --examples the model is shown."""
    length_ratio: PositiveFloat = LENGTH_RATIO
    """An output may be this many times as long as its source, and 32 tokens more."""
    precision: Precision = "auto"
    """auto is bf16 on a GPU that has it, unless that raises the model's loss on a short built-in
    text, and otherwise fp32."""
    batch_size: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """The most rows decoded at once; by default it follows from the free memory. For a server, the
    most requests at once; by default 64."""

    @model_validator(mode="after")
    def _one_search(self) -> Self:
        beam = self.beam or 1
        if self.mbr and self.rerank:
            raise ValueError("mbr and rerank both pick a candidate. Choose one")
        if beam > 1 and (self.mbr or self.temperature):
            name = "mbr" if self.mbr else "temperature"
            raise ValueError(f"{name} samples its candidates, so it takes no beam. Choose one")
        if 1 < beam < self.rerank:
            raise ValueError(f"a beam of {beam} cannot give rerank {self.rerank} candidates")
        if self.is_sampling and self.temperature == 0:
            raise ValueError("at temperature 0 all candidates would be the same. Raise it")
        return self

    @property
    def is_sampling(self) -> bool:
        return _is_sampling(vars(self))

    @property
    def optimised_on(self) -> list[Optimised]:
        """The metric that picks the outputs, and so flatters them."""
        if self.mbr:
            model = self.comet_model if self.utility == "comet" else None
            return [Optimised(metric=self.utility, by="mbr", model=model)]
        return [Optimised(metric="qe", by="rerank", model=self.qe_model)] if self.rerank else []

    def check(self) -> None:
        self.check_prompt_fields([self.prompt or ""])
        if self.mbr and self.utility == "comet":
            from llmmt.metrics.utility import mbr_comet

            mbr_comet(self.comet_model)
        if self.rerank:
            self._qe_files()

    def search(self, default_beam: int, n_best: int | None = None) -> Search:
        """With `n_best`, it gives at least so many candidates, and their log-probabilities."""
        wanted, ranked, log_probs = n_best or 1, self.mbr or self.rerank, n_best is not None
        count = ranked or wanted
        beam = 1 if self.is_sampling else self.beam or max(default_beam, count)
        if wanted > (most := count if self.is_sampling or ranked else beam):
            name = "mbr" if self.mbr else "rerank" if ranked else "beam"
            raise LlmmtError(f"--{name} {most} gives fewer than {wanted} candidates. Raise it.")
        if not self.is_sampling:
            return Search(beam, self.length_penalty, n_best=count, log_probs=log_probs)
        return Search(samples=count, seed=self.seed, log_probs=log_probs, **_sampling(vars(self)))

    def _qe_files(self) -> list[Path]:
        from llmmt.metrics.comet.metric import Comet

        return Comet(self.qe_model, kind="qe").files


def _is_sampling(settings: dict[str, Any]) -> bool:
    reranks_samples = settings["rerank"] and (settings["beam"] or 1) == 1
    return bool(settings["temperature"] or settings["mbr"] or reranks_samples)


def _sampling(settings: dict[str, Any]) -> dict[str, Any]:
    """The temperature and the epsilon, with their defaults filled in."""
    epsilon = settings["epsilon"]
    if epsilon is None:
        epsilon = _EPSILON if settings["mbr"] or settings["rerank"] else 0.0
    return {"temperature": settings["temperature"] or 1.0, "epsilon": epsilon}


class TranslatorSettings(TranslateSettings, ReadingSettings):
    model: ModelName
    """A model, an adapter or a CTranslate2 export: its folder or hub name. With --server, the name
    that the server knows."""
    langs: LangsField
    """The source and the target language, as in en-ja."""
    examples: CorpusFiles | None = None
    """A corpus whose first pairs are shown before each sentence, as a few-shot prompt."""
    model_folder: Annotated[ModelName | None, Role.INPUT] = None
    """With --server, the model's folder or hub name, so that it is prompted as it was trained. It
    needs no weights. By default the model's name, if that is a folder here."""

    @model_validator(mode="after")
    def _folder_is_for_a_server(self) -> Self:
        if self.model_folder and not self.server:
            raise ValueError("model_folder is for a server. Without one, name the folder as model")
        return self

    @property
    def folder(self) -> ModelFolder | None:
        """None for a served model whose folder is not at hand."""
        if self.server:
            return served_folder(self.model, self.model_folder)
        return ModelFolder(self.model)

    def open_backend(self) -> Backend:
        """Neither loads weights nor contacts the server."""
        if not self.server:
            return open_backend(ModelFolder(self.model), self.precision, self.batch_size)
        return self._open_server(self.server)

    def check_server(self) -> None:
        """Fail now if a server is named and does not answer, refuses the key or lacks the model."""
        if self.server:
            self._open_server(self.server).connect()

    def _open_server(self, url: str) -> "ServerBackend":
        return open_server(url, self.model, self.folder, self.batch_size, self.server_fields)

    def task(self, backend: Backend, langs: Langs, n_best: int | None = None) -> TranslationOptions:
        search = self.search(backend.default_beam, n_best)
        if search.samples and not self.server and is_ctranslate2(ModelFolder(self.model).path):
            check_search(search)
        task = TranslationOptions(
            langs,
            search,
            self.length_ratio,
            self.shown_pairs(langs),
            self.prompt,
            self.system_prompt,
            self.chat_template,
            self.line_break,
            n_best or 1,
        )
        backend.check([], task)
        return task

    def block_lines(self, task: TranslationOptions) -> int:
        """How many lines are translated, and saved, at a time."""
        if self.server:
            rows = _BLOCK_ROUNDS * (self.batch_size or SERVER_CONCURRENCY)
        else:
            rows = _BLOCK_ROWS[default_device().type]
        return max(1, rows // task.search.width)

    def inputs(self) -> dict[str, list[Path]]:
        """The files that decide the translations, apart from the source, for an `Output`."""
        inputs = {}
        if folder := self.folder:
            own = {"model_folder": served_files(folder)} if self.server else {"model": folder.files}
            inputs = own | prompt_inputs(folder, self)
        if examples := self.open_examples():
            inputs["examples"] = list(examples.files)
        if self.mbr and self.utility == "comet":
            inputs["comet_model"] = CometFolder(self.comet_model).files
        if self.rerank:
            inputs["qe_model"] = self._qe_files()
        return inputs

    def in_use(self, settings: dict[str, Any]) -> dict[str, Any]:
        """An `Output`'s `normalize`: changing a setting that is ignored costs no translations."""
        folder, samples, server = self.folder, _is_sampling(settings), settings["server"]
        is_greedy = not (folder and folder.is_seq2seq) and (settings.get("n_best") or 1) == 1
        beam = 1 if samples else settings["beam"] or (1 if is_greedy else None)
        is_used = {
            "length_penalty": beam != 1,
            "utility": settings["mbr"],
            "epsilon": samples,
            "seed": samples,
            "precision": not server,
            "server_fields": server,
            # Where these are used, their files are an input.
            **dict.fromkeys(["comet_model", "qe_model"], False),
            **dict.fromkeys(_EXAMPLE_SETTINGS, settings["examples"]),
        }
        # A model that is known by its folder may move to another address, as under Slurm.
        filled = {"beam": beam, "temperature": None, "server": bool(server) if folder else server}
        filled |= _sampling(settings) if samples else {}
        return {name: x for name, x in (settings | filled).items() if is_used.get(name, True)}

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
