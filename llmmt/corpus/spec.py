"""A corpus as settings: its files and reading options, for commands, recipes and suites."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from llmmt.corpus.hugging_face import PREFIX, data_set_name, local_folder
from llmmt.corpus.in_memory import as_corpus_files, as_text_file, as_text_files, is_collection
from llmmt.corpus.languages import Langs, LangsField
from llmmt.corpus.pairs import Corpus
from llmmt.corpus.readers.blocks import Quotes
from llmmt.corpus.sets.catalogue import catalogue
from llmmt.corpus.sets.download import address
from llmmt.corpus.sets.store import is_stored
from llmmt.corpus.shared_options import with_shared_options
from llmmt.corpus.sources import locate, named_set
from llmmt.runtime.settings import Accepts, Role, Settings, split_commas


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)  # which refuses hex and the other codecs that are not for text
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is no encoding. Try utf-8, utf-16 or cp932") from None


def _two_columns(value: Any) -> Any:
    names = split_commas(value)
    if not isinstance(names, list | tuple):
        return names
    numbers = [int(name) for name in names if str(name).isdecimal()]
    if len(names) != 2 or not all(names) or 0 in numbers:
        raise ValueError("give two numbers counted from 1, as in 2,3, or two titles")
    return numbers if len(numbers) == 2 else list(map(str, names))


def _delimiter(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValueError(f"{text!r} cannot separate cells. Try ';' or tab")
    return "\t" if text in ("tab", "\\t") else text


def _one_file(value: Any) -> Any:
    files = as_corpus_files(value)
    return files[0] if isinstance(files, list) and len(files) == 1 else value


CORPUS_TYPES = (
    "StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset"
)
CorpusFiles = Annotated[
    list[Path],
    Field(min_length=1, max_length=2),
    BeforeValidator(as_corpus_files),
    Accepts(CORPUS_TYPES),
]
"""One file with both sides, or two aligned files. From Python also pairs, dicts or a data set."""
CorpusFile = Annotated[Path, BeforeValidator(_one_file), Accepts(CORPUS_TYPES)]
"""One file with both sides. From Python also pairs, dicts or a data set."""
_TEXT_TYPES = "StrPath | Iterable[str]"
TextFile = Annotated[Path, BeforeValidator(as_text_file), Accepts(_TEXT_TYPES)]
"""A file of one sentence a line. From Python also a list of strings."""
TextFiles = Annotated[
    list[Path],
    BeforeValidator(as_text_files),
    Accepts(f"{_TEXT_TYPES} | Iterable[{_TEXT_TYPES}] | Mapping[str, Iterable[str]]"),
]
"""One `TextFile` or several. From Python also a mapping of names to lists of strings."""
Columns = Annotated[tuple[int | str, int | str] | None, BeforeValidator(_two_columns)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]


class ReadingSettings(Settings, title="Reading corpora"):
    """What a corpus's files may leave in doubt. They apply to every corpus of a command."""

    columns: Columns = None
    """The source's and the target's column or key: numbers from 1, titles or dotted paths, as in
    2,3 or src,refs.A."""
    encoding: Encoding = "utf-8"
    """The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS)."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """What separates a table's cells, if the file leaves that in doubt."""
    quotes: Quotes | None = None
    """Whether a table's quotation marks are CSV's or part of the text, if that is in doubt."""
    sheet: str | None = None
    """The sheet of a workbook, if several could be meant."""

    def open_other(self, other: "Sequence[Path] | CorpusOptions", langs: Langs) -> Corpus:
        """A dev, test or other corpus, read with its own options and those of these that fit."""
        spec = other if isinstance(other, CorpusOptions) else CorpusOptions(corpus=list(other))
        corpus, own = spec.open(langs), spec.model_fields_set
        shared = {name: x for name, x in changed_options(self).items() if name not in own}
        if not shared or named_set(spec.corpus):
            return corpus
        main = self.open_corpus() if isinstance(self, CorpusInput) else None
        return with_shared_options(corpus, shared, main)


def changed_options(reader: ReadingSettings | Corpus) -> dict[str, Any]:
    """The reading options of `reader` that differ from their defaults."""
    fields = ReadingSettings.model_fields.items()
    return {n: getattr(reader, n) for n, field in fields if getattr(reader, n) != field.default}


class CorpusOptions(ReadingSettings):
    """A corpus, and how to read it."""

    corpus: Annotated[CorpusFiles, Role.POSITIONAL]
    """One file with both sides, two aligned files with the source first, a public set's name, or
    hf:NAME:CONFIG:SPLIT."""

    def open(self, langs: Langs) -> Corpus:
        """The corpus as real files. A public set is downloaded if need be."""
        files, is_public = locate(self.corpus, langs)
        return Corpus(files, langs, **({} if is_public else changed_options(self)))


class CorpusInput(CorpusOptions):
    """The settings of every stage that reads a corpus."""

    langs: LangsField
    """The source and the target language, as in en-ja."""

    def open_corpus(self) -> Corpus:
        return self.open(self.langs)


class Availability(NamedTuple):
    state: Literal["at hand", "download", "apply", "missing"]
    """`missing` is a path with nothing there."""
    places: tuple[str, ...] = ()
    """The addresses to download from or to apply at, or the missing paths."""

    def __str__(self) -> str:
        return f"{self.state}: {', '.join(self.places)}" if self.places else self.state


class CorpusSpec(CorpusOptions):
    """A path or a set's name, a list of two paths, or a mapping of `corpus` and its options."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        is_shorthand = isinstance(value, str | Path) or is_collection(value)
        return {"corpus": value} if is_shorthand and not isinstance(value, Settings) else value

    def __str__(self) -> str:
        return " and ".join(map(str, self.corpus))

    def availability(self, langs: Langs) -> Availability:
        """What `open` would have to do. This downloads nothing."""
        if name := data_set_name(self.corpus):
            return (
                Availability("at hand")
                if local_folder(name)
                else Availability("download", (str(self),))
            )
        entry = named_set(self.corpus)
        if entry is None:
            missing = tuple(str(path) for path in self.corpus if not path.exists())
            return Availability("missing" if missing else "at hand", missing)
        if is_stored(entry, langs):
            return Availability("at hand")
        if entry.apply_at:
            return Availability("apply", (entry.apply_at,))
        return Availability("download", tuple(map(address, entry.downloads)))

    def beside(self, folder: Path) -> Self:
        """With relative paths taken from `folder`, such as that of the YAML file naming them."""
        paths = [folder / path.expanduser() for path in self.corpus]
        if name := data_set_name(self.corpus):
            place, *rest = name.split(":")
            paths = [Path(":".join([f"{PREFIX}{local_folder(name, folder) or place}", *rest]))]
        elif len(paths) == 1 and str(self) in catalogue() and not paths[0].is_file():
            return self
        return self.model_copy(update={"corpus": paths})
