"""Suites: named test sets, and the directions that each serves."""

import re
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import RootModel, model_validator

from llmmt.corpus.languages import Directions, Langs
from llmmt.corpus.pairs import Pair
from llmmt.corpus.sets.catalogue import catalogue
from llmmt.corpus.sources import named_set
from llmmt.corpus.spec import CorpusSpec
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.files import shipped_folder
from llmmt.runtime.yaml_files import read_yaml


class SuiteSet(CorpusSpec):
    langs: Directions = ()
    """The directions it serves; files are read as the first. By default, all of a public set's."""

    @property
    def directions(self) -> list[Langs]:
        entry = named_set(self.corpus)
        if entry is None:
            if not self.langs or not set(self.langs) <= {self.langs[0], self.langs[0].reversed}:
                raise LlmmtError(
                    f"{self}: give this test set's langs, as en-ja, or en-ja,ja-en for both ways."
                )
            return list(self.langs)
        for langs in self.langs:
            entry.text(langs)
        return list(self.langs) or entry.directions

    def read_as(self, langs: Langs) -> Langs:
        """What to `open` it with, for `langs`. A user's files have only one order."""
        return langs if named_set(self.corpus) else self.langs[0]

    def rows(self, langs: Langs) -> list[Pair]:
        """Blank lines too, so that outputs made elsewhere line up."""
        corpus = self.open(self.read_as(langs))
        corpus.check_direction()
        return [pair if corpus.langs == langs else pair.reversed for pair in corpus.rows()]


class SuiteEntry(NamedTuple):
    name: str
    langs: Langs
    spec: SuiteSet

    @property
    def file_name(self) -> str:
        """What its sources, and any system's translations of them, are called."""
        return f"{self.name}.{self.langs}.txt"


class Suite(RootModel[dict[str, SuiteSet]]):
    """From a mapping of names to sets, a YAML file of one, or a shipped suite's or set's name."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str | Path):
            return _named(str(value))
        if not isinstance(value, dict) or not value:
            raise ValueError("a suite maps names to test sets, as in `news: wmt22`")
        return {name: _set(name, spec) for name, spec in value.items()}

    def entries(self) -> list[SuiteEntry]:
        """Each set in each of its directions. This downloads nothing."""
        found: dict[tuple[str, Langs], SuiteEntry] = {}
        for key, spec in self.root.items():
            name = key.partition(":")[0]
            for langs in spec.directions:
                if (name, langs) in found:
                    raise LlmmtError(f"The suite has {name} {langs} twice. Rename or remove one.")
                found[name, langs] = SuiteEntry(name, langs, spec)
        return list(found.values())

    def beside(self, folder: Path) -> Self:
        """With relative paths taken from `folder`."""
        return self.model_construct({name: x.beside(folder) for name, x in self.root.items()})


def _set(key: str, spec: Any) -> SuiteSet:
    """`NAME:en-ja` gives the langs in the key, so one name can have files for each direction."""
    name, _, langs = str(key).partition(":")
    if not re.fullmatch(r"\w[\w.+ -]*", name):
        raise ValueError(f"{name!r} cannot name a test set. Use letters, digits and . + - _")
    if isinstance(spec, SuiteSet):
        return spec
    if isinstance(spec, CorpusSpec):
        spec = spec.model_dump(exclude_unset=True)
    fields = spec if isinstance(spec, dict) else {"corpus": spec}
    if langs and "langs" in fields:
        raise ValueError(f"{key} gives its langs twice. Keep one")
    try:
        return SuiteSet.parse(fields | ({"langs": langs} if langs else {}))
    except LlmmtError as error:
        raise ValueError(f"{key}: {error}") from None


def _named(name: str) -> dict[str, SuiteSet]:
    shipped = {file.stem: file for file in shipped_folder("eval/suites").glob("*.yaml")}
    path = Path(name).expanduser()
    if not path.is_file():
        if name in catalogue():
            return {name: _set(name, name)}
        if name not in shipped:
            hint = suggestion(name, [*sorted(shipped), *catalogue()])
            raise ValueError(f"{name} is no file, shipped suite or public set. {hint}")
        path = shipped[name]
    sets = read_yaml(path)
    if not isinstance(sets, dict) or not sets:
        raise ValueError(f"{path} must map names to test sets, as in `news: wmt22`")
    try:
        return {key: _set(key, spec).beside(path.parent) for key, spec in sets.items()}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
