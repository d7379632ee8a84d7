"""The public data sets that llmmt knows by name. The facts are in catalogue.yaml."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from llmmt.corpus.languages import Langs, LangsField
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.settings import Settings


class SetUnavailable(LlmmtError):
    """A public set is not available: it must be applied for, or its download failed."""


class Download(Settings):
    url: str
    md5: str | None = None


class Text(Settings):
    """One direction of a set."""

    langs: LangsField
    lines: int | None = None
    parts: tuple[tuple[str, ...], ...] = ()
    """Paths in the official layout. Each part is one file with both sides, or two aligned."""
    columns: tuple[int | str, int | str] | None = None
    """For WMT's XML: `src`, and the translator whose reference sacreBLEU uses."""
    delimiter: str = "\t"

    @property
    def members(self) -> list[str]:
        return [member for part in self.parts for member in part]


class PublicSet(Settings):
    name: str
    title: str
    licence: str
    downloads: tuple[Download, ...] = ()
    apply_at: str | None = None
    """Where to get a set that cannot be downloaded by a program."""
    texts: list[Text]
    both_ways: bool = False
    """Its one text serves either direction."""

    @property
    def directions(self) -> list[Langs]:
        langs = [text.langs for text in self.texts]
        return [*langs, langs[0].reversed] if self.both_ways else langs

    def serving(self, langs: Langs) -> Langs:
        """The direction of this set that `langs` asks for: `en-ja`, for `en_us-ja`."""
        if found := langs.closest(self.directions):
            return found
        known = ", ".join(map(str, self.directions))
        raise LlmmtError(f"{self.name} has no {langs}, only {known}. Check the languages.")

    def text(self, langs: Langs) -> Text:
        place = self.directions.index(self.serving(langs))
        return self.texts[0 if self.both_ways else place]


@cache
def catalogue() -> dict[str, PublicSet]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    for entry in entries.values():
        entry["texts"] = [each for text in entry["texts"] for each in _by_direction(text)]
    return {name: PublicSet.parse({"name": name, **entry}) for name, entry in entries.items()}


def _by_direction(text: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An entry may list several directions, whose paths differ only in `{langs}`."""
    for langs in text["langs"].split():
        parts = [[path.format(langs=langs) for path in part] for part in text.get("parts", [])]
        yield text | {"langs": langs, "parts": parts}


def public_set(name: str) -> PublicSet:
    if name not in catalogue():
        raise LlmmtError(f"{name!r} is not a public set. {suggestion(name, catalogue())}")
    return catalogue()[name]
