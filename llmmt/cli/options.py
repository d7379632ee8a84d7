"""Command-line options, derived from a stage's settings. The settings check the values."""

import argparse
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from llmmt.runtime.settings import Role, Settings


def add_options(parser: argparse.ArgumentParser, job_type: type[Settings]) -> None:
    """`bool` is a switch, a `list` or `dict` takes several words, and anything else takes one."""
    required_first = sorted(job_type.model_fields.items(), key=lambda f: not f[1].is_required())
    for name, field in required_first:
        kinds = list(_alternatives(field.annotation))
        options: dict[str, Any] = {"help": _help(job_type, name), "default": argparse.SUPPRESS}
        several = any(get_origin(kind) in (list, dict) for kind in kinds)
        if Role.POSITIONAL in field.metadata:
            if several:
                options["nargs"] = "+" if field.is_required() else "*"
            elif not field.is_required():
                options["nargs"] = "?"
            parser.add_argument(name, metavar=name.upper(), **options)
            continue
        if bool in kinds:
            options["action"] = argparse.BooleanOptionalAction
        elif several:
            options |= {"nargs": "+", "action": "extend"}
        if all(get_origin(kind) is Literal for kind in kinds):
            options["metavar"] = "|".join(str(word) for kind in kinds for word in get_args(kind))
        parser.add_argument(f"--{name.replace('_', '-')}", required=field.is_required(), **options)


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    elif annotation is not type(None):
        yield annotation


def _help(job_type: type[Settings], name: str) -> str:
    """A subclass that only changes a default keeps its parent's description."""
    declared = [c.model_fields.get(name) for c in job_type.__mro__ if issubclass(c, Settings)]
    text = next((field.description for field in declared if field and field.description), "")
    field = job_type.model_fields[name]
    default = field.default
    if not field.is_required() and default is not False and default not in (None, [], {}, ()):
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        text += f" Default: {shown if shown.isprintable() else repr(shown)}."
    return text.replace("%", "%%")
