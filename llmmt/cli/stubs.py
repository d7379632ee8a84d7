"""Writes `llmmt/__init__.pyi` from the stages' settings, for type checkers and editors.

A setting is declared once, with the type that it is stored as. The stub gives the wider type that
callers may pass, such as `str` for a path. Run `make stubs` after changing a setting.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from inspect import formatannotation
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator

from llmmt.corpus.languages import Langs
from llmmt.runtime.settings import Accepts, Settings, as_list, split_assignments
from llmmt.stages.table import STAGES
from llmmt.stages.translate.settings import TranslatorSettings

STUB = Path(__file__).parents[1] / "__init__.pyi"
_HEAD = """\
# Generated from the stages' settings by `make stubs`. Do not edit.
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

from datasets import Dataset

from llmmt.corpus.languages import Langs
from llmmt.runtime.errors import LlmmtError as LlmmtError
from llmmt.stages.translate.translator import Translator as _Translator
{imports}

StrPath: TypeAlias = str | PathLike[str]
"""
_PLAIN: dict[Any, list[str]] = {
    Path: ["StrPath"],
    Langs: ["str", "Langs"],
    NoneType: ["None"],
    **{kind: [kind.__name__] for kind in (str, int, float, bool)},
}
_CLASS = re.compile(r"(llmmt[\w.]+)\.(\w+)")


def stub() -> str:
    functions, imports = [], set()
    for name, entry in STAGES.items():
        stage = entry.load()
        # Only the usual result is named, so that callers need not narrow a union.
        usual, *others = formatannotation(get_type_hints(stage.run)["return"]).split(" | ")
        result = usual.replace("NoneType", "None") + " | Any" * bool(others)
        imports |= {f"from {module} import {kind}" for module, kind in _CLASS.findall(result)}
        lines = _function(name, stage.job_type, _CLASS.sub(r"\2", result), stage.__doc__)
        functions.append("\n".join(lines))
    arguments = TranslatorSettings.arguments_help()
    init = _function("__init__", TranslatorSettings, "None", arguments, ("model", "langs"))
    translator = "class Translator(_Translator):\n" + textwrap.indent("\n".join(init), "    ")
    head = _HEAD.format(imports="\n".join(sorted(imports)))
    return head + "\n" + "\n\n".join([*functions, translator]) + "\n"


def _function(
    name: str, job_type: type[Settings], result: str, doc: str, positional: Sequence[str] = ()
) -> Iterator[str]:
    parameters = job_type.signature().parameters
    first = [*positional, *(n for n, p in parameters.items() if p.kind != p.KEYWORD_ONLY)]
    keywords = [n for n in parameters if n not in first]

    def declaration(name: str) -> str:
        field = job_type.model_fields[name]
        simple = isinstance(field.default, str | int | float | NoneType)
        default = "" if field.is_required() else f" = {field.default!r}" if simple else " = ..."
        return f"{name}: {_union(_accepted(field.annotation, field.metadata))}{default}"

    words = ["self"] * (name == "__init__") + list(map(declaration, first))
    words += ["*", *map(declaration, keywords)] if keywords else []
    yield f"def {name}("
    yield from (f"    {word}," for word in words)
    yield f") -> {result}:"
    yield textwrap.indent(f'r"""{doc.strip()}\n"""', "    ")


def _accepted(kind: Any, marks: Sequence[Any] = ()) -> list[str]:
    """The types that a field takes: its own, and what its validators convert."""
    if get_origin(kind) is Annotated:
        return _accepted(get_args(kind)[0], [*marks, *get_args(kind)[1:]])
    stored = _stored(kind)
    if declared := [mark.type for mark in marks if isinstance(mark, Accepts)]:
        return [*declared, *stored]
    for convert in (mark.func for mark in marks if isinstance(mark, BeforeValidator)):
        if convert is split_assignments:
            stored.append("Sequence[str]")
        else:
            stored.insert(0, "StrPath" if convert is as_list or kind is str else "str")
    return stored


def _stored(kind: Any) -> list[str]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return [name for member in arguments for name in _accepted(member)]
    if origin is Literal:
        return [f"Literal{list(arguments)}"]
    if origin in (list, tuple):
        return [f"Sequence[{_union(_accepted(arguments[0]))}]"]
    if origin is dict:
        return [f"Mapping[str, {_union(_accepted(arguments[1]))}]"]
    return list(_PLAIN.get(kind, ["Any"]))  # nested settings have shorthands of their own


def _union(names: Iterable[str]) -> str:
    distinct = dict.fromkeys(names)
    if "StrPath" in distinct:
        distinct.pop("str", None)
    return " | ".join(sorted(distinct, key="None".__eq__))


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
