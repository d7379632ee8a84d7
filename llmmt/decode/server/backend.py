"""The `Backend` that sends each sentence to a server, many at a time."""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from multiprocessing.pool import ThreadPool
from threading import Event
from typing import Any, Literal

from pydantic import ValidationError

from llmmt.decode.backend import Translation, TranslationOptions
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.search import OnProgress, Search
from llmmt.decode.server.address import API_KEYS
from llmmt.decode.server.answers import Answer, ModelList, is_answer
from llmmt.decode.server.connection import Connection, Refused
from llmmt.decode.server.prompting import CHAT, Question, as_chat, as_text, as_trained
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import say

Dialect = Literal["extended", "transformers", "standard", "reasoning"]
"""Which fields a server takes: vLLM's, those of `transformers serve`, or only OpenAI's, whose
reasoning models have another name for `max_tokens`."""

_NEXT_DIALECT: dict[Dialect, Dialect] = {"extended": "transformers", "transformers": "standard"}
_NO_DEFAULTS = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
"""vLLM takes these from the model's generation_config.json unless a request sets them."""
_BAD_REQUEST = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


class ServerBackend:
    """`local` knows the model's tokenizer and prompts, if its folder is at hand.

    `fields` go into every request, and those that are None are taken out of it.
    """

    default_beam = 1

    def __init__(
        self,
        url: str,
        model: str,
        local: CausalBackend | None,
        concurrency: int,
        fields: Mapping[str, Any],
    ) -> None:
        self.model, self.local, self.concurrency, self.fields = model, local, concurrency, fields
        self._connection = Connection(url, concurrency)
        self._served: list[str] = []
        self._dialect: Dialect | None = None
        self._answered: Question
        """The first that the server took, once there is a dialect."""

    def check(self, sources: Sequence[str], task: TranslationOptions) -> None:
        if task.search.beam > 1:
            raise LlmmtError(
                "A server has no beam search. Leave out --beam, and for several candidates sample "
                "them with --temperature."
            )
        if task.search.samples and task.search.epsilon:
            raise LlmmtError(
                "A server has no epsilon sampling. Pass --epsilon 0, perhaps with a lower "
                "--temperature."
            )
        self._questions(sources, task)

    def connect(self) -> None:
        """Check that the server answers, takes the key and has the model. Nothing is generated."""
        with suppress(Refused, ValidationError):  # not every server lists its models
            listed = ModelList.model_validate_json(self._connection.request("models").content)
            self._served = [model.id for model in listed.data]
        # A server of one model may answer to any name. One of many refuses a wrong name itself,
        # and may take names that it does not list.
        if len(self._served) == 1 and self._served != [self.model]:
            raise LlmmtError(
                f"{self._connection.url} serves {self._served[0]!r}, not {self.model!r}. Give "
                "that name as the model, and the model's folder as --model-folder."
            )

    def translate(
        self, sources: Sequence[str], task: TranslationOptions, tick: OnProgress
    ) -> list[list[Translation]]:
        # Each sample is a request of its own, since many servers ignore `n`.
        search, draws, cancelled = task.search, task.search.samples or 1, Event()
        work = [(each, draw) for each in self._questions(sources, task) for draw in range(draws)]
        found: dict[int, Translation] = {}

        def ask(index: int) -> None:
            try:
                if self._dialect and not cancelled.is_set():
                    found[index] = self._ask_or_skip(*work[index], search, self._dialect, cancelled)
            except LlmmtError:
                if not cancelled.is_set():  # only the first failure is reported
                    cancelled.set()
                    raise

        try:
            if work and not self._dialect:
                shortest = min(range(0, len(work), draws), key=lambda index: work[index][0].limit)
                found[shortest] = self._ask_first(work[shortest][0], search)
                tick(draws == 1)
            # Unlike an executor's, its threads do not hold up Ctrl-C until their answers come.
            with ThreadPool(min(self.concurrency, len(work)) or 1) as pool:
                left = [index for index in range(len(work)) if index not in found]
                for index, _ in zip(left, pool.imap_unordered(ask, left), strict=True):
                    tick((index + 1) % draws == 0)
        finally:
            cancelled.set()
        groups = list(batched((found[index] for index in range(len(work))), draws))
        if draws > 1 and len(groups) > 1 and all(len(set(group)) == 1 for group in groups):
            say("translate: every line's samples are the same. The server may not be sampling.")
        return groups

    def _questions(self, sources: Sequence[str], task: TranslationOptions) -> list[Question]:
        if self.local:
            return as_trained(self.local, sources, task)
        return (as_chat if task.chat_template else as_text)(sources, task)

    def _ask_first(self, question: Question, search: Search) -> Translation:
        """The first request goes alone, to find the fields that the server takes."""
        self.connect()
        if not self.local:
            say(
                f"translate: {self.model} is prompted as a model that llmmt has not fine-tuned. "
                "If it has, name its folder with --model-folder."
            )
        dialect: Dialect = "extended"
        while True:
            try:
                first = self._ask(question, 0, search, dialect, Event())
                break
            except Refused as error:
                if error.status in _BAD_REQUEST and dialect in _NEXT_DIALECT:
                    dialect = _NEXT_DIALECT[dialect]
                elif dialect == "standard" and "max_completion_tokens" in str(error):
                    dialect = "reasoning"
                else:
                    raise
        if question.endpoint == CHAT and first.reached_limit and not first.text:
            raise LlmmtError(
                f"{self.model} used up its {question.limit:,} tokens before it answered, as a "
                "reasoning model does. Raise --length-ratio, or turn its reasoning off with "
                "--server-fields. A content filter gives the same answer."
            )
        if search.log_probs and first.log_prob is None:
            say(f"translate: {self._connection.url} gives no log-probabilities.")
        if dialect in ("standard", "reasoning"):
            say("translate: the server takes only OpenAI's fields, so its own defaults apply.")
        self._dialect, self._answered = dialect, question
        return first

    def _ask_or_skip(
        self, question: Question, draw: int, search: Search, dialect: Dialect, cancelled: Event
    ) -> Translation:
        """A line that the server refuses, while it still takes others, is left empty."""
        # Without the tokenizer the limit is generous, and may be what passes the server's context.
        for limit in [question.limit >> n for n in range(1 if self.local else 4)]:
            try:
                return self._ask(question._replace(limit=limit), draw, search, dialect, cancelled)
            except Refused as error:
                if error.status not in _BAD_REQUEST:
                    raise
                refusal = error
        self._ask(self._answered, 0, search, dialect, cancelled)
        say(f"translate: the line that begins {question.source[:60]!r} is left empty. {refusal}")
        return Translation("")

    def _remedy(self, error: Refused, question: Question) -> str:
        if self._dialect and error.status in _BAD_REQUEST:  # other sentences have passed
            is_first = question == self._answered
            return "It took this request before." if is_first else "Try the line in parts."
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return f"Check that {API_KEYS} holds a key that may use this model."
        if self._served and self.model not in self._served:
            return f"It does not list {self.model!r}. {suggestion(self.model, self._served)[:300]}"
        if error.status not in _BAD_REQUEST:
            return "Check the URL and the model's name."
        if question.endpoint == CHAT and "chat template" in str(error):
            return "Name the model's folder with --model-folder, or pass --no-chat-template."
        return "--server-fields NAME=VALUE changes a field, and NAME=null leaves it out."

    def _ask(
        self, question: Question, draw: int, search: Search, dialect: Dialect, cancelled: Event
    ) -> Translation:
        body = self._body(question, draw, search, dialect)
        try:
            response = self._connection.request(question.endpoint, body, cancelled, is_answer)
            answer = Answer.model_validate_json(response.content)
        except Refused as error:
            raise Refused(error.status, f"{error} {self._remedy(error, question)}") from None
        expected, counted = question.prompt_tokens, answer.prompt_tokens
        if dialect != "extended" and expected and counted and counted != expected:
            raise LlmmtError(
                f"{self._connection.url} takes prompts only as text, and reads the one for "
                f"{question.source[:60]!r} as {counted} tokens where the model's tokenizer has "
                f"{expected}. Serve the model's `llmmt export`, or use a server that takes token "
                "ids, such as vLLM."
            )
        return answer.translation(question)

    def _body(
        self, question: Question, draw: int, search: Search, dialect: Dialect
    ) -> dict[str, Any]:
        limit = "max_completion_tokens" if dialect == "reasoning" else "max_tokens"
        body = {"model": self.model, limit: question.limit, "temperature": 0, **question.standard}
        if search.samples:
            seed = zlib.crc32(f"{search.seed} {draw} {question.source}".encode()) >> 1  # an int32
            body |= {"temperature": search.temperature, "seed": seed}
        if search.log_probs:
            body["logprobs"] = True if question.endpoint == CHAT else 1
        if dialect == "extended":
            body |= _NO_DEFAULTS | question.extended
        elif dialect == "transformers":  # which ignores a temperature unless it is told to sample
            config: dict[str, Any] = {"do_sample": bool(search.samples), "repetition_penalty": 1.0}
            config |= {"top_k": 0, "top_p": 1.0} if search.samples else {}
            if ends := question.extended.get("stop_token_ids"):
                config["eos_token_id"] = ends
            body["generation_config"] = json.dumps(config)
        body |= self.fields
        return {name: value for name, value in body.items() if value is not None}
