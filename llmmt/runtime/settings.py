"""Typed settings: declared once, and shared by commands, recipes and the Python API."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import update_wrapper
from pathlib import Path
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from llmmt.runtime.errors import LlmmtError, suggestion


class Role(Enum):
    """Marks for `Annotated` fields."""

    POSITIONAL = auto()  # given without a name on the command line
    INCIDENTAL = auto()  # recorded in the manifest, but does not change the result
    INPUT = auto()  # names files that `Output.inputs` lists under other keys, or only when used


class Settings(BaseModel):
    """A field's docstring is its help text, and a class's `title=` heads its fields in --help."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), cls.model_fields)
                raise ValueError(f"unknown setting {key!r}. {hint}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise LlmmtError("\n".join(map(_explain, error.errors()))) from None

    @classmethod
    def fields_marked(cls, *roles: Role) -> list[str]:
        fields = cls.model_fields.items()
        return [name for name, field in fields if any(role in field.metadata for role in roles)]

    def check(self) -> None:
        """Fail now, cheaply, on anything named here that would fail later, such as a model."""


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        reason = "this setting is required"
    else:
        reason = f"{problem['msg']}, not {problem['input']!r}"
    return f"{place}: {reason}" if place else reason


def _unescape(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t")


Escaped = Annotated[str, AfterValidator(_unescape)]
"""Text in which `\\n` and `\\t`, as typed in a shell, are a line break and a tab."""


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def split_assignments(value: Any) -> Any:
    """`["a=1", "b=2"]`, as a command line gives a mapping, to `{"a": "1", "b": "2"}`."""
    if not isinstance(value, list):
        return value
    if bare := [word for word in value if "=" not in str(word)]:
        raise ValueError(f"write {bare[0]!r} as NAME=VALUE")
    mapping = dict(word.split("=", 1) for word in value)
    if len(mapping) < len(value):
        raise ValueError("a name is given twice")
    return mapping


Job = TypeVar("Job", bound=Settings)
Result = TypeVar("Result")


class Stage(Generic[Job, Result]):
    """A function of one job, which can also be called with the job's fields as arguments."""

    def __init__(self, job_type: type[Job], run: Callable[[Job], Result]) -> None:
        self.job_type = job_type
        self.run = run
        update_wrapper(self, run)

    def __call__(self, *positional: Any, **fields: Any) -> Result:
        names = self.job_type.fields_marked(Role.POSITIONAL)
        named = dict(zip(names, positional, strict=False))
        if len(named) < len(positional) or named.keys() & fields.keys():
            raise TypeError(f"{self.run.__name__}() takes only {names} by position, once each")
        return self.run(self.job_type.parse(named | fields))


def stage(job_type: type[Job]) -> Callable[[Callable[[Job], Result]], Stage[Job, Result]]:
    return lambda run: Stage(job_type, run)
