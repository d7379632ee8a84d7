"""What is read of a server's answers."""

from typing import Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from llmmt.decode.backend import Translation
from llmmt.decode.server.prompting import Question


class _Model(BaseModel):
    id: str


class ModelList(BaseModel):
    data: list[_Model]


class _Token(BaseModel):
    logprob: float


class _LogProbs(BaseModel):
    token_logprobs: list[float] | None = None
    content: list[_Token] | None = None
    """The chat endpoint's form, which llama.cpp uses for completions too."""


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    text: str | None = None
    message: _Message | None = None
    logprobs: _LogProbs | None = None
    finish_reason: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.finish_reason in ("abort", "error") or (self.text is None and not self.message):
            raise ValueError("the server gave up")
        return self


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Answer(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None

    @property
    def prompt_tokens(self) -> int | None:
        return self.usage.prompt_tokens if self.usage else None

    def translation(self, question: Question) -> Translation:
        choice, scores = self.choices[0], self.choices[0].logprobs or _LogProbs()
        text = choice.text or ""
        if choice.message:
            text = _after_reasoning(choice.message.content or "", question.source)
        log_probs = scores.token_logprobs or [token.logprob for token in scores.content or ()]
        return Translation.of_output(
            text,
            question.line_break,
            reached_limit=choice.finish_reason in ("length", "content_filter"),
            log_prob=sum(log_probs) if log_probs else None,
            tokens=len(log_probs) or (self.usage.completion_tokens if self.usage else None),
        )


def is_answer(content: bytes) -> bool:
    try:
        Answer.model_validate_json(content)
    except ValidationError:
        return False
    return True


def _after_reasoning(text: str, source: str) -> str:
    """A server with no reasoning parser leaves the model's thoughts before its answer."""
    if "think>" in source:  # then the tags are the user's text
        return text
    thoughts, is_closed, answer = text.partition("</think>")
    return answer if is_closed or thoughts.lstrip().startswith("<think>") else text
