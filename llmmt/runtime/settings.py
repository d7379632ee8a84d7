"""Typed settings: declared once, and shared by commands, recipes and the Python API."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import wraps
from inspect import Parameter, Signature, cleandoc
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from llmmt.runtime.disk import reporting_full_disk
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.gpu_faults import reporting_gpu_faults
from llmmt.runtime.yaml_files import as_written


class Role(Enum):
    """Marks for `Annotated` fields."""

    POSITIONAL = auto()  # given without a name on the command line
    INCIDENTAL = auto()  # recorded in the manifest, but does not change the result
    INPUT = auto()  # names files that `Output.inputs` lists under other keys, or only when used


class Accepts(NamedTuple):
    """Marks an `Annotated` type that takes more from Python callers than it stores."""

    type: str
    """For the type stub. It may use Any, Iterable, Mapping, Sequence, StrPath and Dataset."""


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

    @field_validator("*", mode="wrap")
    @classmethod
    def _take_numbers_as_names(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """In YAML, `baseline: 2024` and `sheet: 1.10` are numbers."""
        try:
            return validate(value)
        except ValidationError:
            if isinstance(value, int | float | list | dict):
                with suppress(ValidationError):
                    return validate(as_written(value))
            raise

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

    @classmethod
    def declared_by(cls, name: str) -> list[type["Settings"]]:
        """The classes that have this field, from this one up to the one that introduced it."""
        return [c for c in cls.__mro__ if issubclass(c, Settings) and name in c.model_fields]

    @classmethod
    def help_for(cls, name: str) -> str:
        """A subclass that only changes a default keeps its parent's description."""
        descriptions = (c.model_fields[name].description for c in cls.declared_by(name))
        return " ".join(next(filter(None, descriptions), "").split())

    @classmethod
    def signature(cls) -> Signature:
        """The fields as a function's parameters: positional ones, then required, then the rest."""
        parameters = [
            Parameter(
                name,
                Parameter.POSITIONAL_OR_KEYWORD
                if Role.POSITIONAL in field.metadata
                else Parameter.KEYWORD_ONLY,
                default=Parameter.empty if field.is_required() else field.default,
            )
            for name, field in cls.model_fields.items()
        ]
        return Signature(sorted(parameters, key=lambda p: (p.kind, p.default is not p.empty)))

    @classmethod
    def arguments_help(cls) -> str:
        lines = [f"    {name}: {cls.help_for(name)}" for name in cls.signature().parameters]
        return "\n".join(["Args:", *lines]) if lines else ""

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


class Stage(Protocol[Job, Result]):
    """A function that takes a job's fields as arguments. `run` takes the job itself."""

    job_type: type[Job]
    run: Callable[[Job], Result]

    def __call__(self, *positional: Any, **fields: Any) -> Result: ...


def stage(job_type: type[Job]) -> Callable[[Callable[[Job], Result]], Stage[Job, Result]]:
    """Turn a function of one job into a stage, whose signature and help come from the settings."""

    def decorate(run: Callable[[Job], Result]) -> Stage[Job, Result]:
        run = reporting_gpu_faults()(reporting_full_disk()(run))

        @wraps(run)
        def call(*positional: Any, **fields: Any) -> Result:
            names = job_type.fields_marked(Role.POSITIONAL)
            named = dict(zip(names, positional, strict=False))
            if len(named) < len(positional) or named.keys() & fields.keys():
                raise TypeError(f"{run.__name__}() takes only {names} by position, once each")
            return run(job_type.parse(named | fields))

        call.__doc__ = f"{cleandoc(run.__doc__ or '')}\n\n{job_type.arguments_help()}"
        vars(call).update(job_type=job_type, run=run, __signature__=job_type.signature())
        return cast(Stage[Job, Result], call)

    return decorate
