"""Command-line options, derived from a stage's settings. The settings check the values."""

import argparse
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import RootModel

from llmmt.runtime.settings import Role, Settings

_REQUIRED, _GENERAL = "Required", "General"


def add_options(parser: argparse.ArgumentParser, job_type: type[Settings]) -> None:
    """`bool` is a switch, a `list` or `dict` takes several words, and anything else takes one."""
    titles = {name: _group_title(job_type, name) for name in job_type.model_fields}
    # The job's own options first, then those that it shares with ever more stages.
    order = [_REQUIRED, _GENERAL, *map(_own_title, job_type.__mro__)]
    groups = {t: parser.add_argument_group(t) for t in dict.fromkeys(order) if t in titles.values()}
    for name, field in job_type.model_fields.items():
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
        elif any(isinstance(kind, type) and issubclass(kind, RootModel) for kind in kinds):
            options["nargs"] = "+"  # a suite, which may be a test set's aligned files
        if all(get_origin(kind) is Literal for kind in kinds):
            options["metavar"] = "|".join(str(word) for kind in kinds for word in get_args(kind))
        flag = f"--{name.replace('_', '-')}"
        groups[titles[name]].add_argument(flag, required=field.is_required(), **options)


def usage(command: str, job_type: type[Settings]) -> str:
    """Only what must be given. argparse's own line would repeat every option."""
    words = [f"llmmt {command}"]
    for name, parameter in job_type.signature().parameters.items():
        is_required = parameter.default is parameter.empty
        if parameter.kind != parameter.KEYWORD_ONLY:
            words.append(name.upper() if is_required else f"[{name.upper()}]")
        elif is_required:
            words.append(f"--{name.replace('_', '-')} {name.upper()}")
    return " ".join([*words, "[options]"])


def _group_title(job_type: type[Settings], name: str) -> str:
    """An option stands under the title of the settings class that introduced it."""
    if job_type.model_fields[name].is_required():
        return _REQUIRED
    return _own_title(job_type.declared_by(name)[-1])


def _own_title(kind: type) -> str:
    """pydantic hands a title down to subclasses, whose fields it does not describe."""
    title, *inherited = (getattr(c, "model_config", {}).get("title") for c in kind.__mro__)
    return title if title and title not in inherited else _GENERAL


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    elif annotation is not type(None):
        yield annotation


def _help(job_type: type[Settings], name: str) -> str:
    text, field = job_type.help_for(name), job_type.model_fields[name]
    default = field.default
    if not field.is_required() and default is not False and default not in (None, [], {}, ()):
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        text += f" Default: {shown if shown.isprintable() else repr(shown)}."
    return text.replace("%", "%%")
