"""YAML as people write it, read safely."""

from pathlib import Path
from typing import Any

import yaml

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted after aliases are expanded."""


class _Int(int):
    text: str


class _Float(float):
    text: str


def as_written(value: Any) -> Any:
    """`value` with its YAML numbers as they were typed, for a setting that takes names."""
    if isinstance(value, list):
        return list(map(as_written, value))
    if isinstance(value, dict):
        return {key: as_written(inner) for key, inner in value.items()}
    return value.text if isinstance(value, _Int | _Float) else value


class _Loader(yaml.SafeLoader):
    """Keys, dates and `no` (Norwegian) stay text, and no key may be given twice.

    A switch still takes yes, no, on and off, as pydantic reads those words.
    """

    def construct_number(self, node: yaml.ScalarNode) -> _Int | _Float:
        is_int = node.tag.endswith(":int")
        value = self.construct_yaml_int(node) if is_int else self.construct_yaml_float(node)
        number = _Int(value) if is_int else _Float(value)
        number.text = node.value
        return number

    def construct_switch(self, node: yaml.ScalarNode) -> bool | str:
        word = node.value.lower()
        return word == "true" if word in ("true", "false") else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_switch)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> Any:
    if require_file(path).stat().st_size > MAX_BYTES:
        raise LlmmtError(f"{path} is larger than {MAX_BYTES:,} bytes. Check the path.")
    return parse_yaml(path.read_bytes(), str(path))


def parse_yaml(text: str | bytes, name: str) -> Any:
    try:
        _check_size(text, name)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise LlmmtError(f"{name}{line}: {error.problem}. Mend the YAML there.") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise LlmmtError(f"{name} is not YAML in UTF-8 ({reason}). Save it as that.") from None


def _check_size(text: str | bytes, name: str) -> None:
    """From the parser's events, before anything is built."""
    values = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            endless = any(anchor == event.anchor for anchor, _ in opened)
            values += MAX_VALUES if endless else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
            values += 1
        if values > MAX_VALUES or len(opened) > MAX_DEPTH:
            assert event.start_mark
            raise LlmmtError(
                f"{name}, line {event.start_mark.line + 1}: it nests deeper than {MAX_DEPTH} "
                f"levels, or expands to more than {MAX_VALUES:,} values. Write it out plainly."
            )
