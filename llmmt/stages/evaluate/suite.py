"""Suites: named test sets, and the directions that each serves."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import RootModel, model_validator

from llmmt.corpus.in_memory import are_file_names, as_corpus_files, is_collection, is_from_python
from llmmt.corpus.languages import Directions, Langs, file_for_direction
from llmmt.corpus.pairs import Pair
from llmmt.corpus.sets.catalogue import catalogue
from llmmt.corpus.sources import named_set
from llmmt.corpus.spec import CorpusSpec, ReadingSettings, TextFiles, changed_options
from llmmt.metrics.segments import read_segments
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.files import shipped_folder
from llmmt.runtime.settings import as_list
from llmmt.runtime.yaml_files import read_yaml

_YAML = (".yaml", ".yml")
_LANGS_EXAMPLE = "--langs en-ja"


class SuiteSet(CorpusSpec):
    langs: Directions = ()
    """The directions it serves; files are read as the first. By default, all of a public set's."""
    references: TextFiles = []
    """Files of further reference translations, for the first of those directions."""
    seen_in: TextFiles = []
    """Files of training text, with a sentence or tab-separated sides on each line. A test line
    whose source or any reference is in them is left out for every system."""
    source_only: bool = False
    """The set is one file of source sentences, with no references, and is scored by qe alone."""

    @model_validator(mode="after")
    def _source_only_is_one_file(self) -> Self:
        if self.source_only and (len(self.corpus), len(self.langs), self.references) != (1, 1, []):
            raise ValueError("a source_only set is one file in one direction, with no references")
        return self

    @property
    def directions(self) -> list[Langs]:
        entry = named_set(self.corpus)
        if self.references and not self.langs:
            raise LlmmtError(f"{self}: give the langs that its references are for, as in en-ja.")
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
        """The direction to `open` it with, to get `langs`. A user's files have only one order."""
        return langs if named_set(self.corpus) else self.langs[0]

    def rows(self, langs: Langs, shared: ReadingSettings | None = None) -> list[Pair]:
        """The pairs in that direction, blank ones too, so that outputs made elsewhere line up."""
        if self.source_only:
            encoding = changed_options(self).get("encoding", (shared or self).encoding)
            lines = read_segments(self.corpus[0], encoding)
            if 2 * sum("\t" in line for line in lines) > len(lines):
                raise LlmmtError(f"{self} has columns, not sources alone. Leave out source_only.")
            return [Pair(line, "") for line in lines]
        corpus = (shared or ReadingSettings()).open_other(self, self.read_as(langs))
        corpus.check_direction()
        is_forward = self.read_as(langs) == langs
        return [pair if is_forward else pair.reversed for pair in corpus.rows()]

    def references_for(self, langs: Langs) -> list[Path]:
        return self.references if langs in self.langs[:1] else []

    def beside(self, folder: Path) -> Self:
        files = {
            name: [folder / path.expanduser() for path in getattr(self, name)]
            for name in ("references", "seen_in")
        }
        return super().beside(folder).model_copy(update=files)


class SuiteEntry(NamedTuple):
    name: str
    langs: Langs
    spec: SuiteSet

    @property
    def file_name(self) -> str:
        """The name of its file of sources, and of any system's translations of them."""
        return f"{self.name}.{self.langs}.txt"

    def file_in(self, folder: Path) -> Path:
        """That file in `folder`, where it may have another spelling of the languages."""
        return file_for_direction(folder, self.name, self.langs, ".txt")


class Suite(RootModel[dict[str, SuiteSet]]):
    """From a mapping of names to sets, a YAML file of one, or a shipped suite's or set's name."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, list) and len(value) == 1:  # as the command line gives one word
            value = value[0]
        if isinstance(value, str | Path):
            return _named(str(value))
        if is_collection(value):
            raise ValueError(f"give the languages of this test set, as in {_LANGS_EXAMPLE}")
        if not isinstance(value, dict) or not value:
            raise ValueError("a suite maps names to test sets, as in `news: wmt22`")
        return {name: _set(name, spec) for name, spec in value.items()}

    def entries(self, only: Sequence[Langs] = ()) -> list[SuiteEntry]:
        """Each set in each of its directions, or in those of `only`. This downloads nothing."""
        found: dict[tuple[str, Langs], SuiteEntry] = {}
        for key, spec in self.root.items():
            name = key.partition(":")[0]
            for langs in spec.directions:
                if (name, langs) in found:
                    raise LlmmtError(f"The suite has {name} {langs} twice. Rename or remove one.")
                found[name, langs] = SuiteEntry(name, langs, spec)
        offered = dict.fromkeys(langs for _, langs in found)
        if lacking := [langs for langs in only if not langs.closest(offered)]:
            raise LlmmtError(f"The suite has no {lacking[0]} set. Check --langs.")
        chosen = {langs.closest(offered) for langs in only} or offered
        return [entry for entry in found.values() if entry.langs in chosen]

    def beside(self, folder: Path) -> Self:
        """With relative paths taken from `folder`."""
        return self.model_construct({name: x.beside(folder) for name, x in self.root.items()})


def as_suite(given: Any, langs: Any, source_only: Any = False) -> Any:
    """A suite of one set, if `given` is the set's own files or pairs. Otherwise `given`."""
    if isinstance(given, dict | Suite):
        return given
    files = list(map(Path, as_corpus_files(given)))
    word = str(files[0])
    is_name = not files[0].is_file() and (word in catalogue() or word in _shipped())
    if len(files) == 1 and (is_name or files[0].suffix.lower() in _YAML):
        return word
    stem = files[0].name.partition(".")[0] if not is_from_python(files[0]) else ""
    name = re.sub(r"[^\w+-]+", "_", stem).strip("_+-") or "test"
    return {name: {"corpus": files, "langs": langs, "source_only": source_only}}


def _with_references(fields: dict[str, Any]) -> dict[str, Any]:
    """In a list of aligned files, those after the source and the reference are references too."""
    files = fields.get("corpus")
    if not (isinstance(files, list) and len(files) > 2 and are_file_names(files)):
        return fields
    references = [*map(Path, files[2:]), *as_list(fields.get("references", []))]
    return fields | {"corpus": files[:2], "references": references}


def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in shipped_folder("eval/suites").glob("*.yaml")}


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
        return SuiteSet.parse(_with_references(fields) | ({"langs": langs} if langs else {}))
    except LlmmtError as error:
        raise ValueError(f"{key}: {error}") from None


def _named(name: str) -> dict[str, SuiteSet]:
    shipped, path = _shipped(), Path(name).expanduser()
    if not path.is_file():
        if name in catalogue():
            return {name: _set(name, name)}
        if name not in shipped:
            hint = suggestion(name, [*sorted(shipped), *catalogue()])
            raise ValueError(f"{name} is no file, shipped suite or public set. {hint}")
        path = shipped[name]
    try:
        return _from_yaml(path)
    except (LlmmtError, ValueError):
        if path.suffix.lower() in _YAML:
            raise
        raise ValueError(
            f"{path} is not a suite in YAML. For a test set, give its languages: {_LANGS_EXAMPLE}"
        ) from None


def _from_yaml(path: Path) -> dict[str, SuiteSet]:
    sets = read_yaml(path)
    if not isinstance(sets, dict) or not sets:
        raise ValueError(f"{path} must map names to test sets, as in `news: wmt22`")
    try:
        return {key: _set(key, spec).beside(path.parent) for key, spec in sets.items()}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
